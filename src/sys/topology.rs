//! Which CPUs share their last cache, as Linux reports it. Nothing here allocates.

use core::ffi::CStr;
use core::ops::RangeInclusive;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::io::Write;

/// As many as a `cpu_set_t` holds.
pub(super) const MOST_CPUS: usize = 1024;
/// A virtual machine may report a cache for each CPU, which says nothing about the real ones.
const SMALLEST_GROUP: usize = 4;

type Groups = [AtomicU8; MOST_CPUS];

static GROUPS: Groups = [const { AtomicU8::new(0) }; _];

/// The number of the group of CPUs that this thread is running in. It is only a hint, and is zero
/// wherever the groups are unknown.
#[inline]
pub(crate) fn cache_group() -> u8 {
    // SAFETY: it has no preconditions.
    let cpu = usize::try_from(unsafe { libc::sched_getcpu() });
    cpu.ok().and_then(|cpu| GROUPS.get(cpu)).map_or(0, |group| group.load(Relaxed))
}

/// Reads one file for each group that `cpus` belong to. This is done at load time, because a
/// sandbox that the program sets up later may forbid it.
pub(super) fn find_groups(cpus: impl Iterator<Item = usize>) {
    number_groups(&GROUPS, cpus, read_neighbours);
}

/// `read` puts the list of the CPUs that share a cache with one CPU in a buffer, and returns its
/// length. The first list that is missing or makes no sense ends the search.
fn number_groups(
    groups: &Groups,
    cpus: impl Iterator<Item = usize>,
    mut read: impl FnMut(usize, &mut [u8]) -> Option<usize>,
) -> Option<()> {
    let (mut numbers, mut buffer) = (1..=u8::MAX, [0; 1024]);
    for cpu in cpus.filter(|&cpu| groups[cpu].load(Relaxed) == 0) {
        let length = read(cpu, &mut buffer).filter(|&length| length < buffer.len())?;
        let ranges = str::from_utf8(&buffer[..length]).ok()?.trim().split(',').map(parse_range);
        let size = ranges.clone().map(|range| Some(range?.count())).sum::<Option<usize>>()?;
        let number = numbers.next().filter(|_| size >= SMALLEST_GROUP)?;
        ranges.flatten().flatten().for_each(|member| groups[member].store(number, Relaxed));
    }
    Some(())
}

/// Reads `3` or `0-7`, and leaves out any CPUs past the last that we know.
fn parse_range(text: &str) -> Option<RangeInclusive<usize>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(MOST_CPUS - 1))
}

fn read_neighbours(cpu: usize, buffer: &mut [u8]) -> Option<usize> {
    let mut path = [0; 80];
    write!(&mut path[..], "/sys/devices/system/cpu/cpu{cpu}/cache/index3/shared_cpu_list").ok()?;
    let path = CStr::from_bytes_until_nul(&path).ok()?;
    // SAFETY: the path ends in a zero, the length is the buffer's, and the file is ours to close.
    unsafe {
        let file = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        (file >= 0).then_some(())?;
        let length = libc::read(file, buffer.as_mut_ptr().cast(), buffer.len());
        libc::close(file);
        length.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::string::{String, ToString};
    use std::vec::Vec;
    use std::{format, vec};

    use super::*;

    /// The group of each of `count` CPUs, and how many files were read to find them.
    fn groups_of(count: usize, list: impl Fn(usize) -> Option<String>) -> (Vec<u8>, usize) {
        let (groups, mut reads) = ([const { AtomicU8::new(0) }; _], 0);
        number_groups(&groups, 0..count, |cpu, mut buffer| {
            reads += 1;
            buffer.write(list(cpu)?.as_bytes()).ok()
        });
        (groups[..count].iter().map(|group| group.load(Relaxed)).collect(), reads)
    }

    #[test]
    fn chiplets_with_hyperthreads_take_one_file_each() {
        let list = |cpu| {
            let first = cpu % 8 / 2 * 2;
            Some(format!("{first}-{},{}-{}\n", first + 1, first + 8, first + 9))
        };
        assert_eq!(groups_of(16, list), ([1, 1, 2, 2, 3, 3, 4, 4].repeat(2), 4));
    }

    #[test]
    fn sockets_may_take_turns_in_the_numbering() {
        let list = |cpu: usize| Some(["0,2,4,6\n", "1,3,5,7\n"][cpu % 2].to_string());
        assert_eq!(groups_of(8, list), ([1, 2].repeat(4), 2));
    }

    #[test]
    fn cpus_past_the_limit_are_left_out() {
        assert_eq!(groups_of(4, |_| Some("0-3,1000-2047,4000".into())), (vec![1; 4], 1));
    }

    #[test]
    fn a_missing_or_senseless_list_leaves_one_group() {
        let too_long = "0-7,".repeat(300) + "8";
        for list in
            [None, Some(""), Some("0"), Some("0-1"), Some("7-0"), Some("0-7,x"), Some(&too_long)]
        {
            assert_eq!(groups_of(8, |_| list.map(String::from)), (vec![0; 8], 1), "{list:?}");
        }
    }
}
