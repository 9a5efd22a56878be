//! The messages of pprof's `profile.proto`, with the fields that we fill.

use std::collections::HashMap;
use std::string::String;
use std::vec::Vec;

use prost::Message;

use super::{Frame, Role};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    /// Every other text is an index into these.
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_ids: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    number: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

impl Profile {
    fn add_string(&mut self, text: &str) -> i64 {
        self.strings.push(text.into());
        self.strings.len() as i64 - 1
    }

    /// Gives `frame` a function and a location, and returns the id that they share.
    fn add_frame(&mut self, Frame { function, line }: &Frame) -> u64 {
        let (file, number) = line.as_ref().map_or(("", 0), |(file, line)| (file, (*line).into()));
        let (id, name, file) =
            (self.locations.len() as u64 + 1, self.add_string(function), self.add_string(file));
        self.functions.push(Function { id, name, file });
        self.locations.push(Location { id, lines: [Line { function_id: id, number }].into() });
        id
    }
}

pub(super) fn encode(profile: &super::Profile) -> Vec<u8> {
    let (mut out, mut ids) = (Profile::default(), HashMap::new());
    let [_first_is_empty, unit] = ["", "nanoseconds"].map(|text| out.add_string(text));
    out.sample_types =
        Role::ALL.map(|it| ValueType { name: out.add_string(it.name()), unit }).into();
    out.default_sample_type = out.sample_types[Role::Holder as usize].name;
    for stack in &profile.stacks {
        let id = |frame| *ids.entry(frame).or_insert_with(|| out.add_frame(frame));
        let location_ids = stack.frames.iter().map(id).collect();
        let value = |role| if role == stack.role { stack.time.as_nanos() as i64 } else { 0 };
        out.samples.push(Sample { location_ids, values: Role::ALL.map(value).into() });
    }
    out.encode_to_vec()
}
