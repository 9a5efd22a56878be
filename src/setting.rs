use core::fmt;

/// A setting of a retry policy or a bucket that makes no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidSetting {
    name: &'static str,
    requirement: &'static str,
}

impl InvalidSetting {
    pub(crate) fn unless(
        is_valid: bool,
        name: &'static str,
        requirement: &'static str,
    ) -> Result<(), Self> {
        if is_valid { Ok(()) } else { Err(Self { name, requirement }) }
    }

    /// The name of the parameter.
    pub fn name(&self) -> &'static str {
        self.name
    }
}

impl fmt::Display for InvalidSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` must be {}", self.name, self.requirement)
    }
}

impl core::error::Error for InvalidSetting {}
