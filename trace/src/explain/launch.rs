//! Launches that are over a limit.

use super::{Explanation, Kind};
use crate::words::grouped;

fn over(kernel: &str, message: String) -> Explanation {
    Explanation::new(Kind::LaunchLimit, format!("`{kernel}`: {message}"))
}

fn product(sizes: &[u64]) -> u128 {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size.into()))
}

/// `64 × 32 = 2,048`, or just `2,048`.
fn shape(sizes: &[u64]) -> String {
    let sizes = &sizes[..sizes.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1).min(sizes.len())];
    let factors = Vec::from_iter(sizes.iter().map(|&size| grouped(size))).join(" × ");
    if sizes.len() > 1 { format!("{factors} = {}", grouped(product(sizes))) } else { factors }
}

/// The first dimension that is over its limit, with both.
fn first_over(sizes: &[u64], limits: &[u64]) -> Option<(usize, String, String)> {
    let at = sizes.iter().zip(limits).position(|(size, limit)| size > limit)?;
    Some((at, grouped(sizes[at]), grouped(limits[at])))
}

#[derive(Clone, Default)]
pub struct CudaLaunch {
    pub kernel: String,
    pub grid: [u64; 3],
    pub block: [u64; 3],
    pub dynamic_shared: u64,
    pub device: CudaLimits,
    pub needs: Option<CudaKernel>,
    /// For a cooperative launch: how many of its blocks the GPU holds at once.
    pub resident_blocks: Option<u64>,
}

#[derive(Clone, Default)]
pub struct CudaLimits {
    pub grid: [u64; 3],
    pub block: [u64; 3],
    /// These are for a block.
    pub threads: u64,
    pub registers: u64,
    pub shared: u64,
}

#[derive(Clone, Default)]
pub struct CudaKernel {
    pub most_threads: u64,
    pub registers: u64,
    pub static_shared: u64,
    pub most_dynamic_shared: u64,
}

pub fn cuda(launch: &CudaLaunch) -> Option<Explanation> {
    let (CudaLaunch { kernel, grid, block, device, .. }, threads) = (launch, product(&launch.block));
    for (what, sizes, limits) in [("grid", grid, &device.grid), ("block", block, &device.block)] {
        if let Some(at) = sizes.iter().position(|&size| size == 0) {
            let message = format!("the {what} is 0 in {}", ["x", "y", "z"][at]);
            return Some(
                over(kernel, message).fix("skip the launch when there is nothing to do, and round divisions up"),
            );
        } else if let Some((at, size, limit)) = first_over(sizes, limits) {
            let message = format!("the {what} is {size} in {}, and this GPU allows {limit}", ["x", "y", "z"][at]);
            return Some(over(kernel, message).fix(match (what, at) {
                ("grid", 0) => "check that the size is not negative, or let each block loop over more of the work",
                ("grid", _) => "put the largest dimension in x, or split the launch",
                _ => "use smaller blocks and more of them, and check that grid and block are not swapped",
            }));
        }
    }
    if threads > device.threads.into() {
        let message = format!("a block of {} threads, and this GPU allows {}", shape(block), grouped(device.threads));
        return Some(over(kernel, message).fix("use smaller blocks and more of them"));
    }
    let needs = launch.needs.as_ref()?;
    if threads > needs.most_threads.into() {
        return Some(too_many_threads(launch, needs, threads as u64));
    }
    if let Some(explanation) = shared_memory(kernel, launch.dynamic_shared, needs.static_shared, device.shared) {
        return Some(explanation);
    } else if launch.dynamic_shared > needs.most_dynamic_shared {
        let (asked, most) = (launch.dynamic_shared, grouped(needs.most_dynamic_shared));
        let message = format!("{} bytes of dynamic shared memory, and the kernel has leave for {most}", grouped(asked));
        return Some(over(kernel, message).fix(format!(
            "first call cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, {asked}); this GPU allows {}",
            grouped(device.shared.saturating_sub(needs.static_shared))
        )));
    }
    let resident = launch.resident_blocks.filter(|&resident| product(grid) > resident.into())?;
    let message =
        format!("a cooperative launch of {} blocks, and this GPU holds {} at once", shape(grid), grouped(resident));
    Some(over(kernel, message).fix("launch no more blocks than that, and let each loop over more of the work"))
}

fn too_many_threads(launch: &CudaLaunch, needs: &CudaKernel, threads: u64) -> Explanation {
    let (most, limit) = (needs.most_threads, launch.device.registers);
    // Each warp gets its registers in units of 256, and a block its warps in fours.
    let granted = threads.next_multiple_of(128) * needs.registers.next_multiple_of(8);
    if granted <= limit {
        let message = format!("a block of {} threads, and its __launch_bounds__ allow {most}", shape(&launch.block));
        return over(&launch.kernel, message)
            .fix(format!("launch at most {most} threads a block, or raise the bounds"));
    }
    let used = threads * needs.registers;
    let rounded =
        if used <= limit { format!(", which the GPU rounds up to {}", grouped(granted)) } else { String::new() };
    let message = format!(
        "{} threads × {} registers = {}{rounded}, and a block may use {}. This kernel allows {most} threads",
        grouped(threads),
        needs.registers,
        grouped(used),
        grouped(limit)
    );
    over(&launch.kernel, message)
        .fix(format!("launch at most {most} threads a block, or compile the kernel with __launch_bounds__({threads})"))
}

/// Also for the call that asks for leave to use that much.
pub fn shared_memory(kernel: &str, dynamic: u64, fixed: u64, limit: u64) -> Option<Explanation> {
    let fixed_part = if fixed > 0 { format!(" and {} of static", grouped(fixed)) } else { String::new() };
    let message = format!(
        "{} bytes of dynamic shared memory{fixed_part}, and a block on this GPU may use {}",
        grouped(dynamic),
        grouped(limit)
    );
    (dynamic.saturating_add(fixed) > limit).then(|| over(kernel, message).fix("use smaller tiles, or fewer stages"))
}

#[derive(Clone, Default)]
pub struct OpenClLaunch {
    pub kernel: String,
    pub dimensions: u64,
    pub global: Vec<u64>,
    /// Empty if it is left to the driver.
    pub local: Vec<u64>,
    /// Zeros if the kernel has no `reqd_work_group_size`.
    pub required: Vec<u64>,
    pub kernel_items: u64,
    pub local_memory: u64,
    pub device_items: u64,
    pub device_sizes: Vec<u64>,
    pub device_local_memory: u64,
}

const CL_INVALID_WORK_GROUP_SIZE: i32 = -54;

pub fn opencl(launch: &OpenClLaunch, code: i32) -> Option<Explanation> {
    let OpenClLaunch { kernel, global, local, required, .. } = launch;
    let say = |message: String, fix: String| Some(over(kernel, message).fix(fix));
    if !(1..=launch.device_sizes.len() as u64).contains(&launch.dimensions) {
        let message =
            format!("work_dim is {}, and this device takes 1 to {}", launch.dimensions, launch.device_sizes.len());
        return Some(over(kernel, message));
    }
    let is_required = required.iter().any(|&size| size > 0);
    let padded = local.iter().copied().chain([1; 3]).take(required.len());
    if is_required && code == CL_INVALID_WORK_GROUP_SIZE && (local.is_empty() || !padded.eq(required.iter().copied())) {
        let given = if local.is_empty() { "none is given".into() } else { format!("it is {}", shape(local)) };
        let message = format!("reqd_work_group_size makes the work-group {}, and {given}", shape(required));
        return say(message, "pass that local_work_size".into());
    } else if let Some((at, size, limit)) = first_over(local, &launch.device_sizes) {
        let message = format!("the work-group is {size} in dimension {at}, and this device allows {limit}");
        return say(message, "use a smaller local_work_size, or pass NULL".into());
    } else if !local.is_empty() && product(local) > launch.kernel_items.min(launch.device_items).into() {
        let (most, device) = (launch.kernel_items.min(launch.device_items), grouped(launch.device_items));
        let limit = match most < launch.device_items {
            true => format!("this kernel's resources allow {}, though the device takes {device}", grouped(most)),
            false => format!("this device allows {device}"),
        };
        let fix = "take the limit from CL_KERNEL_WORK_GROUP_SIZE, or pass NULL as local_work_size";
        return say(format!("a work-group of {} items, and {limit}", shape(local)), fix.into());
    } else if launch.local_memory > launch.device_local_memory {
        let (used, most) = (grouped(launch.local_memory), grouped(launch.device_local_memory));
        return say(format!("{used} bytes of local memory, and this device has {most}"), "use smaller tiles".into());
    } else if global.is_empty() {
        return Some(over(kernel, "global_work_size is NULL".into()));
    } else if let Some((what, at)) = [("global", global), ("local", local)]
        .into_iter()
        .find_map(|(what, sizes)| Some((what, sizes.iter().position(|&size| size == 0)?)))
    {
        return say(
            format!("the {what} size is 0 in dimension {at}"),
            "skip the launch when there is nothing to do".into(),
        );
    }
    let at = global.iter().zip(local).position(|(global, local)| !global.is_multiple_of(*local));
    let (at, global, local) =
        at.filter(|_| code == CL_INVALID_WORK_GROUP_SIZE).map(|at| (at, global[at], local[at]))?;
    say(
        format!(
            "the global size {} is not a multiple of the local size {} in dimension {at}",
            grouped(global),
            grouped(local)
        ),
        format!(
            "round the global size up to {} and guard the kernel against the extra items, or pass NULL as local_work_size",
            grouped(u128::from(global).next_multiple_of(local.into()))
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::super::assert_says;
    use super::*;

    #[test]
    fn each_cuda_limit_is_named_with_its_numbers() {
        let device = CudaLimits {
            grid: [(1 << 31) - 1, 65535, 65535],
            block: [1024, 1024, 64],
            threads: 1024,
            registers: 65536,
            shared: 232_448,
        };
        let needs = CudaKernel { most_threads: 384, registers: 162, static_shared: 1024, most_dynamic_shared: 48_128 };
        let good = CudaLaunch {
            kernel: "attend".into(),
            grid: [9, 1, 1],
            block: [256, 1, 1],
            device,
            needs: Some(needs.clone()),
            ..Default::default()
        };
        let with = |change: &dyn Fn(&mut CudaLaunch)| {
            let mut launch = good.clone();
            change(&mut launch);
            cuda(&launch)
        };
        assert!(cuda(&good).is_none());
        assert_says(
            with(&|l| l.block[0] = 512),
            &["`attend`: 512 threads × 162 registers = 82,944", "65,536", "allows 384"],
        );
        assert_says(with(&|l| l.block[0] = 400), &["= 64,800, which the GPU rounds up to 86,016"]);
        assert_says(with(&|l| l.block = [64, 32, 1]), &["64 × 32 = 2,048 threads", "allows 1,024"]);
        assert_says(with(&|l| l.grid[1] = 70_000), &["grid is 70,000 in y", "65,535"]);
        assert_says(with(&|l| l.grid[0] = 0), &["grid is 0 in x"]);
        assert_says(with(&|l| l.dynamic_shared = 100_000), &["leave for 48,128", "Size, 100000)", "231,424"]);
        assert_says(with(&|l| l.dynamic_shared = 232_000), &["232,000 bytes", "1,024 of static", "232,448"]);
        assert_says(with(&|l| l.resident_blocks = Some(8)), &["of 9 blocks", "holds 8"]);
        let bounded = Some(CudaKernel { most_threads: 128, registers: 16, ..needs });
        assert_says(with(&|l| l.needs = bounded.clone()), &["__launch_bounds__ allow 128"]);
    }

    #[test]
    fn an_opencl_kernel_may_allow_less_than_its_device() {
        let launch = OpenClLaunch {
            dimensions: 1,
            global: vec![1024],
            local: vec![512],
            kernel_items: 256,
            device_items: 1024,
            device_sizes: vec![1024; 3],
            ..Default::default()
        };
        assert_says(opencl(&launch, -5), &["512 items", "allow 256, though the device takes 1,024"]);
        assert!(opencl(&OpenClLaunch { local: vec![100], ..launch }, -5).is_none());
    }
}
