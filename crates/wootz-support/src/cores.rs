//! Decides how many threads a call uses when its caller does not say.

use crate::{
    failure::{Failure, Result, fail, format_into, shortened},
    sys,
};
use core::{
    ffi::CStr,
    fmt,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};
use wootz_abi::MAX_THREADS;

/// `WOOTZ_NUM_THREADS`, or else the cores that the process may use. Both are read once, and held to
/// [`MAX_THREADS`].
pub fn default_threads(failure: &Failure) -> Result<usize> {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    if THREADS.load(Relaxed) == 0 {
        THREADS.store(choose_threads(failure)?, Relaxed);
    }
    Ok(THREADS.load(Relaxed))
}

#[cold]
#[inline(never)]
fn choose_threads(failure: &Failure) -> Result<usize> {
    // SAFETY: `getenv` returns null or a C string, which is read at once.
    let setting = unsafe { sys::getenv(c"WOOTZ_NUM_THREADS".as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) };
    let setting = setting.map_or("", |text| text.to_str().unwrap_or("\u{fffd}")).trim_ascii();
    let digit = |count: usize, digit: char| Some((10 * count + digit.to_digit(10)? as usize).min(MAX_THREADS));
    match setting.chars().try_fold(0, digit) {
        Some(0) => Ok(affinity().min(cgroup_quota(&read_file).unwrap_or(usize::MAX)).clamp(1, MAX_THREADS)),
        Some(threads) => Ok(threads),
        None => Err(fail!(
            failure,
            VALUE_ERROR,
            "WOOTZ_NUM_THREADS: expected a whole number, but got \"{}\"",
            shortened(setting)
        )),
    }
}

fn affinity() -> usize {
    // Linux can be built for 8192 CPUs, and refuses a mask that is shorter than its own.
    let mut mask = [0u64; 128];
    // SAFETY: the size is the mask's.
    unsafe { sys::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr()) };
    mask.iter().map(|word| word.count_ones() as usize).sum()
}

type ReadFile<'a> = &'a dyn for<'b> Fn(fmt::Arguments<'_>, &'b mut [u8]) -> Option<&'b str>;

fn read_file<'a>(path: fmt::Arguments<'_>, buffer: &'a mut [u8]) -> Option<&'a str> {
    str::from_utf8(sys::File::open(format_into(&mut [0; 4096], path))?.read(buffer)?).ok()
}

/// The tightest CPU quota of this process's control group and its ancestors, in whole cores.
///
/// It is rounded down, because a worker that spins uses up quota. Inside a container the group's path may not exist,
/// and the walk upwards ends at the container's own group, which is mounted as the root.
fn cgroup_quota(read: ReadFile<'_>) -> Option<usize> {
    let mut groups = [0; 8192];
    let mut tightest = None;
    for line in read(format_args!("/proc/self/cgroup"), &mut groups)?.lines() {
        let Some((controllers, mut group)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(':')) else {
            continue;
        };
        let is_unified = controllers.is_empty();
        if !is_unified && !controllers.split(',').any(|controller| controller == "cpu") {
            continue;
        }
        loop {
            tightest = tightest.into_iter().chain(group_quota(read, is_unified, group)).min();
            let Some((parent, _)) = group.rsplit_once('/') else { break };
            group = parent;
        }
    }
    tightest
}

fn group_quota(read: ReadFile<'_>, is_unified: bool, group: &str) -> Option<usize> {
    let (first, second) = (&mut [0; 64], &mut [0; 64]);
    let (quota, period) = if is_unified {
        read(format_args!("/sys/fs/cgroup{group}/cpu.max"), first)?.split_once(' ')?
    } else {
        let quota = read(format_args!("/sys/fs/cgroup/cpu{group}/cpu.cfs_quota_us"), first)?;
        (quota, read(format_args!("/sys/fs/cgroup/cpu{group}/cpu.cfs_period_us"), second)?)
    };
    // No limit is written as "max" or "-1", which do not parse.
    quota.trim_ascii().parse::<usize>().ok()?.checked_div(period.trim_ascii().parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(files: &'static [(&str, &str)]) -> Option<usize> {
        cgroup_quota(&|path, _| files.iter().find(|file| file.0 == path.to_string()).map(|file| file.1))
    }

    #[test]
    fn the_tightest_ancestor_decides() {
        let files = &[
            ("/proc/self/cgroup", "0::/a/b\n"),
            ("/sys/fs/cgroup/a/b/cpu.max", "max 100000\n"),
            ("/sys/fs/cgroup/a/cpu.max", "250000 100000\n"),
            ("/sys/fs/cgroup/cpu.max", "800000 100000\n"),
        ];
        assert_eq!(quota(files), Some(2));
    }

    #[test]
    fn a_version_1_container_sees_its_group_at_the_root() {
        let files = &[
            ("/proc/self/cgroup", "3:cpuset:/x\n2:cpu,cpuacct:/docker/f00\n0::/\n"),
            ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n"),
            ("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
            ("/sys/fs/cgroup/cpu/x/cpu.cfs_quota_us", "100000\n"),
            ("/sys/fs/cgroup/cpu/x/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(quota(files), Some(3));
    }

    #[test]
    fn no_limit_gives_none() {
        let files = &[
            ("/proc/self/cgroup", "1:cpu:/\n"),
            ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"),
            ("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(quota(files), None);
        assert_eq!(quota(&[]), None);
    }

    #[test]
    fn real_files_are_read() {
        assert_eq!(read_file(format_args!("/proc/sys/kernel/ostype"), &mut [0; 64]), Some("Linux\n"));
        assert_eq!(read_file(format_args!("/proc/self/absent"), &mut [0; 64]), None);
    }
}
