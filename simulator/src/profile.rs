//! What a machine's operations cost. The profiles are in the folder `profiles`.

use serde::{Deserialize, Serialize};

use crate::machine::Picos;

pub const BUILT_IN: [(&str, &str); 4] = [
    ("intel", include_str!("../profiles/intel.toml")),
    ("amd", include_str!("../profiles/amd.toml")),
    ("arm", include_str!("../profiles/arm.toml")),
    ("host", include_str!("../profiles/host.toml")),
];

/// A time, and where it comes from.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Figure {
    pub ns: f64,
    pub source: String,
}

impl Figure {
    #[inline]
    pub fn picos(&self) -> Picos {
        (self.ns * 1000.0) as Picos
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub name: String,
    /// How many cores share a socket or a chiplet. Groups are filled one by one.
    pub cores_per_group: usize,
    /// Whether breakstep's unlock has a fence, as it does on every CPU but x86-64.
    #[serde(default)]
    pub fenced_unlock: bool,
    /// Moving a cache line within a group.
    pub near: Figure,
    /// Moving one between groups.
    pub far: Figure,
    /// How long a core keeps a line for which others are already queueing.
    pub linger: Figure,
    /// A load or a store, if the core has the line.
    pub access: Figure,
    /// An atomic read-modify-write or a fence, if the core has the line.
    pub atomic: Figure,
    /// How much later work can run while a load or a store waits for its line.
    pub overlap: Figure,
    pub pause: Figure,
    pub clock: Figure,
    /// A system call that finds nothing to do.
    pub system_call: Figure,
    /// What a call that wakes a thread costs its caller.
    pub wake: Figure,
    /// Putting another thread on a core.
    pub switch: Figure,
    /// Starting a thread on a core that was idle.
    pub idle_exit: Figure,
    /// How long a busy thread keeps a core that another wants.
    pub slice: Figure,
}

impl Profile {
    /// A built-in profile, or the one in a file.
    pub fn load(name: &str) -> Result<Self, String> {
        let text = match BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some(&(_, text)) => text.into(),
            None => std::fs::read_to_string(name).map_err(|error| {
                format!("expected intel, amd, arm, host or a file that can be read: {error}")
            })?,
        };
        toml::from_str::<Self>(&text).map_err(|error| error.to_string())?.checked()
    }

    /// The same machine, with a cache line taking `factor` times as long to move.
    pub fn with_latencies(&self, factor: f64) -> Self {
        let mut scaled = self.clone();
        [&mut scaled.near, &mut scaled.far].into_iter().for_each(|it| it.ns *= factor);
        scaled
    }

    fn checked(self) -> Result<Self, String> {
        // Below the least values, a run would take steps without number.
        let figures = [
            ("near", &self.near, 1.0),
            ("far", &self.far, 1.0),
            ("linger", &self.linger, 0.0),
            ("access", &self.access, 0.1),
            ("atomic", &self.atomic, 0.1),
            ("overlap", &self.overlap, 0.0),
            ("pause", &self.pause, 0.1),
            ("clock", &self.clock, 0.1),
            ("system_call", &self.system_call, 1.0),
            ("wake", &self.wake, 0.0),
            ("switch", &self.switch, 0.0),
            ("idle_exit", &self.idle_exit, 0.0),
            ("slice", &self.slice, 10_000.0),
        ];
        let bad =
            figures.into_iter().find(|(_, figure, least)| !(*least..=1e9).contains(&figure.ns));
        match bad {
            Some((name, _, least)) => Err(format!("{name}.ns must be from {least} to 1e9")),
            None if self.cores_per_group == 0 => Err("cores_per_group must be at least 1".into()),
            None => Ok(self),
        }
    }
}
