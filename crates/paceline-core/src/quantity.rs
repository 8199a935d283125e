//! Times, amounts and rates, each with a type of its own so that they cannot be mixed up.

use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::signal::values::to_duration;

/// A century. A later time could overflow a clock that it is added to.
const END_OF_TIME_S: f64 = 100.0 * 365.0 * 86_400.0;

macro_rules! quantity {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Encode, Decode)]
        #[cbor(transparent)]
        pub(crate) struct $name(#[n(0)] pub(crate) f64);

        #[allow(dead_code, reason = "not every quantity needs both")]
        impl $name {
            pub(crate) fn min(self, other: Self) -> Self {
                Self(self.0.min(other.0))
            }

            pub(crate) fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }
        }
    };
}

macro_rules! operators {
    ($($left:ident $trait:ident::$method:ident $right:ident = $output:ident;)*) => {$(
        impl $trait<$right> for $left {
            type Output = $output;

            fn $method(self, other: $right) -> $output {
                f64::from(self).$method(f64::from(other)).into()
            }
        }
    )*};
}

macro_rules! conversions {
    ($($name:ident),*) => {$(
        impl From<f64> for $name {
            fn from(value: f64) -> Self {
                Self(value)
            }
        }

        impl From<$name> for f64 {
            fn from(value: $name) -> Self {
                value.0
            }
        }
    )*};
}

quantity! {
    /// A moment, in seconds since the quota's clock began.
    Time
}
quantity! {
    /// A length of time.
    Seconds
}
quantity! {
    /// An amount of whatever a limit counts: requests, tokens or points.
    Units
}
quantity! {
    /// Units for each second.
    Rate
}

conversions!(Time, Seconds, Units, Rate);

operators! {
    Time Add::add Seconds = Time;
    Time Sub::sub Seconds = Time;
    Time Sub::sub Time = Seconds;
    Seconds Add::add Seconds = Seconds;
    Seconds Sub::sub Seconds = Seconds;
    Seconds Mul::mul f64 = Seconds;
    Seconds Div::div f64 = Seconds;
    Seconds Div::div Seconds = f64;
    Units Add::add Units = Units;
    Units Sub::sub Units = Units;
    Units Mul::mul f64 = Units;
    Units Div::div f64 = Units;
    Units Div::div Units = f64;
    Units Div::div Seconds = Rate;
    Units Div::div Rate = Seconds;
    Rate Mul::mul Seconds = Units;
}

impl Time {
    pub(crate) const LONG_AGO: Self = Self(f64::NEG_INFINITY);
    pub(crate) const NEVER: Self = Self(f64::INFINITY);

    /// Rounded up, so that asking again at that time succeeds.
    pub(crate) fn to_duration(self) -> Duration {
        let exact = Duration::try_from_secs_f64(self.0.clamp(0.0, END_OF_TIME_S));
        exact.unwrap_or_default() + Duration::from_micros(1)
    }
}

impl From<Duration> for Time {
    fn from(since_start: Duration) -> Self {
        Self(since_start.as_secs_f64())
    }
}

impl Seconds {
    pub(crate) const ZERO: Self = Self(0.0);
    pub(crate) const ONE: Self = Self(1.0);
    pub(crate) const FOREVER: Self = Self(f64::INFINITY);

    pub(crate) fn to_duration(self) -> Duration {
        to_duration(self.0)
    }
}

impl From<Duration> for Seconds {
    fn from(length: Duration) -> Self {
        Self(length.as_secs_f64())
    }
}

impl Units {
    pub(crate) const ZERO: Self = Self(0.0);
    pub(crate) const ONE: Self = Self(1.0);
    pub(crate) const UNBOUNDED: Self = Self(f64::INFINITY);
}

impl AddAssign for Units {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

/// A quantity that is known only to lie between two values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct Bounds<T> {
    #[n(0)]
    pub(crate) least: T,
    #[n(1)]
    pub(crate) most: T,
}

impl<T: Copy + PartialOrd> Bounds<T> {
    pub(crate) fn new(least: T, most: T) -> Self {
        Self { least, most }
    }

    /// The part that lies in both, if there is any.
    pub(crate) fn overlap(self, other: Self) -> Option<Self> {
        let least = if other.least > self.least { other.least } else { self.least };
        let most = if other.most < self.most { other.most } else { self.most };
        (least <= most).then_some(Self { least, most })
    }
}
