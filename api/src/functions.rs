//! Builds each function's entry from its prototype and the notes on it.

use crate::shapes::Shapes;
use crate::syntax::{Field, Headers, Notes, Prototype};
use crate::{Api, Dictionary, Flow, Function, FunctionId, FunctionNames, Library, Member, Shape, Status, family};
use anyhow::{Context, Result, bail, ensure};

pub fn compile(headers: &Headers, notes: &Notes) -> Result<(Api, Dictionary)> {
    let mut shapes = Shapes::new(headers, notes);
    let (mut functions, mut names, mut symbols) = (Vec::new(), Vec::new(), Vec::new());
    for (id, (&name, prototype)) in (0..).zip(&headers.functions) {
        let (function, function_names) = describe(name, prototype, notes, &mut shapes).context(name.to_owned())?;
        functions.push(function);
        names.push(function_names);
        symbols.push((name.to_owned(), id));
        symbols.extend(twins(name, notes).map(|twin| (twin, id)));
    }
    symbols.sort();
    crate::roles::assign(&mut functions, notes, &mut shapes)?;
    notes.check_all_used()?;

    let member_names = |members: &[Member]| members.iter().map(|member| member.name.clone()).collect();
    let structs = shapes.structs.iter().map(|layout| member_names(&layout.members)).collect();
    let dictionary = Dictionary { functions: names, sets: shapes.sets.sets, structs, kinds: shapes.kinds };
    let mut api =
        Api { functions, symbols, structs: shapes.structs, choices: shapes.choices, icd_dispatch: Vec::new() };
    let slots = &headers.records.get("cl_icd_dispatch").context("no cl_icd_dispatch")?.fields;
    api.icd_dispatch = slots.iter().map(|slot| api.function_id(slot.name)).collect::<Vec<Option<FunctionId>>>();
    Ok((api, dictionary))
}

/// The versioned names that a `twins 12 13` note gives a function: `__NAME_12_0` to `__NAME_13_9`.
fn twins(name: &str, notes: &Notes) -> impl Iterator<Item = String> {
    let majors = notes.on("twins", &[name]).into_iter().flat_map(|majors| majors.split(' '));
    majors.flat_map(move |major| (0..10).map(move |minor| format!("__{name}_{major}_{minor}")))
}

fn describe(
    name: &str,
    prototype: &Prototype,
    notes: &Notes,
    shapes: &mut Shapes,
) -> Result<(Function, FunctionNames)> {
    let on = |keyword| notes.on(keyword, &[name, family(name)]);
    let library = on("library").pop().context("it is in no library")?;
    let [library, status_type, status_set, no_driver] = library.split(' ').collect::<Vec<_>>()[..] else {
        bail!("a library has a name, a status type, its constants and a code for no driver");
    };
    let library = match library {
        "cuda" => Library::Cuda,
        "nvrtc" => Library::Nvrtc,
        "nvjitlink" => Library::JitLink,
        "opencl" => Library::OpenCl,
        _ => bail!("unknown library `{library}`"),
    };

    let fields: Vec<_> = prototype.params.iter().map(|&(name, ty)| Field { offset: 0, name, ty }).collect();
    let params = shapes.members(name, &fields, true)?;
    let flow = |param: &Member| param.shape.pointer().map(|pointer| pointer.flow);
    ensure!(params.iter().filter(|param| flow(param) == Some(Flow::InOut)).count() <= 1, "it has two inout parameters");

    let status = match fields.last() {
        _ if prototype.result == status_type => Status::Returned,
        Some(last) if last.name == "errcode_ret" => Status::LastParam,
        _ if !on("fails-with-null").is_empty() => Status::NonNull,
        _ => Status::Infallible,
    };
    let returns = match prototype.result {
        ty if ty == "void" || ty == status_type => None,
        ty => shapes.members(name, &[Field { offset: 0, name: "return", ty }], true)?.pop().map(|member| member.shape),
    };
    ensure!(!matches!(returns, Some(Shape::Float { .. } | Shape::Struct { .. })), "it returns no integer");
    let routine = on("routine").into_iter().flat_map(|codes| codes.split(' '));
    let function = Function {
        name: name.into(),
        library,
        params,
        returns,
        status,
        no_driver: shapes.sets.value(no_driver)? as i32,
        routine: routine.map(|code| Ok(shapes.sets.value(code)? as i32)).collect::<Result<_>>()?,
        checked: !on("checked").is_empty(),
        role: None,
    };

    let logged = function.logged_params();
    let is_output = |param| matches!(flow(param), Some(Flow::Out | Flow::New));
    let has_codes = matches!(status, Status::Returned | Status::LastParam);
    let names = FunctionNames {
        name: name.into(),
        params: logged.iter().map(|param| param.name.clone()).collect(),
        outputs: logged.iter().enumerate().map(|(at, param)| u32::from(is_output(param)) << at).sum(),
        classes: on("class").into_iter().map(String::from).collect(),
        status: shapes.sets.require(if has_codes { status_set } else { "no_status" })?,
    };
    Ok((function, names))
}
