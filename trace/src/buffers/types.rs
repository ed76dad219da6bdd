//! What a kernel's signature says of the memory that it points to.

use super::Element;
use crate::kernel::{Scalar, Signature, base_name, template_arguments, unqualified};

/// Structs around one pointer, whose first template argument is its type: CuPy's, and PyTorch's.
const ARRAYS: [&str; 4] = ["CArray", "TensorInfo", "GenericPackedTensorAccessor", "PackedTensorAccessor"];
/// PyTorch's kernels of these kinds take one type and give another.
const CONVERSIONS: [&str; 3] = ["copy", "cast_", "quant"];
/// These give `bool`.
const PREDICATES: [&str; 5] = ["Compare", "logical_", "signbit", "isposinf", "isneginf"];

/// Of a number, a vector or a complex number.
fn named(ty: &str) -> Option<Element> {
    let ty = unqualified(ty);
    match base_name(&ty).trim_matches('_').trim_end_matches(|c: char| c.is_ascii_digit()) {
        "half" | "Half" => Some(Element::Float16),
        "nv_bfloat" | "BFloat" => Some(Element::Bfloat16),
        "complex" => named(template_arguments(&ty).first()?),
        _ => Element::of_scalar(Scalar::parse(&ty)?),
    }
}

/// The type behind a parameter of this type.
pub fn pointee(ty: &str) -> Option<Element> {
    match ty.split_once('*') {
        _ if ARRAYS.contains(&base_name(ty.trim_start_matches("const "))) => match *template_arguments(ty).first()? {
            "float16" => Some(Element::Float16),
            first => named(first),
        },
        Some((to, rest)) if !rest.contains(['*', '>']) => named(to),
        _ => None,
    }
}

/// PyTorch's elementwise kernels take untyped pointers, and a functor whose name tells what they write.
pub fn written_by_pytorch(signature: &Signature) -> Option<Element> {
    let (name, arguments) = (&signature.name, template_arguments(&signature.name));
    let functor = match signature.short_name() {
        _ if !name.starts_with("at::native::") => return None,
        "vectorized_elementwise_kernel" => *arguments.get(1)?,
        "unrolled_elementwise_kernel" if name.contains("StoreWithoutCast") => *arguments.first()?,
        "elementwise_kernel" => *template_arguments(&name[name.find("gpu_kernel_impl_nocast<")?..]).first()?,
        _ => return None,
    };
    if CONVERSIONS.iter().any(|word| functor.contains(word)) {
        return None;
    } else if PREDICATES.iter().any(|word| functor.contains(word)) {
        return Some(Element::Uint8);
    } else if functor.ends_with('}') {
        let (params, _) = functor.rsplit_once("{lambda(")?.1.split_once(')')?;
        let mut types = params.split(", ").filter(|ty| *ty != "bool").map(named);
        let first = types.next()?;
        return first.filter(|_| types.all(|other| other == first));
    }
    let has_result_third = matches!(base_name(functor), "BinaryFunctor" | "AUnaryFunctor" | "BUnaryFunctor");
    named(template_arguments(functor).get(if has_result_third { 2 } else { 0 })?)
}

#[test]
fn a_pointer_has_a_type_only_where_that_is_sure() {
    use Element::*;
    for (ty, element) in [
        ("float const*", Some(Float32)),
        ("const double * __restrict__", Some(Float64)),
        ("float16*", Some(Float32)),
        ("half4*", Some(Float16)),
        ("c10::BFloat16*", Some(Bfloat16)),
        ("c10::complex<float>*", Some(Float32)),
        ("const CArray<float16, 1, 1, 1>", Some(Float16)),
        ("at::cuda::detail::TensorInfo<long const, unsigned int>", Some(Int64)),
        ("float**", None),
        ("void*", None),
        ("real*", None),
        ("std::array<char*, 3ul>", None),
    ] {
        assert_eq!(pointee(ty), element, "{ty}");
    }
}

#[test]
fn a_functor_gives_its_result_and_not_its_arithmetic() {
    let written = |functor: &str| {
        let name =
            format!("at::native::vectorized_elementwise_kernel<4, at::native::{functor}, std::array<char*, 2ul> >");
        let description = crate::kernel::Description { symbol: name, params: None, holds: Vec::new() };
        written_by_pytorch(crate::kernel::Kernel::new(description).signature())
    };
    let lambda = |scope, params| {
        format!("{scope}(at::TensorIteratorBase&)::{{lambda()#2}}::operator()() const::{{lambda({params})#1}}")
    };
    assert_eq!(written("CUDAFunctor_add<float>"), Some(Element::Float32));
    assert_eq!(written("AUnaryFunctor<c10::Half, c10::Half, c10::Half, MulFunctor<float> >"), Some(Element::Float16));
    assert_eq!(written(&lambda("where_kernel_impl", "bool, long, long")), Some(Element::Int64));
    assert_eq!(written(&lambda("bfloat16tofloat32_copy_kernel_cuda", "c10::BFloat16")), None);
    assert_eq!(written(&lambda("signbit_kernel_cuda", "float")), Some(Element::Uint8));
    assert_eq!(written(&lambda("ldexp_kernel", "float, int")), None);
}
