//! Which vector instructions to use: found at run time with `std`, and from the compiler's target
//! features without.

use core::fmt;

/// A set of vector instructions that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(Isa);

/// The sets that this build has kernels for, narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Isa {
    Portable,
    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
    Neon,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

#[cfg(all(target_arch = "x86_64", feature = "std"))]
macro_rules! has {
    ($($feature:tt),*) => { $(std::is_x86_feature_detected!($feature))&&* };
}
#[cfg(all(target_arch = "x86_64", not(feature = "std")))]
macro_rules! has {
    ($($feature:tt),*) => { cfg!(all($(target_feature = $feature),*)) };
}

impl Level {
    /// Every level that this processor has, narrowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let known = [
            (Isa::Portable, true),
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            (Isa::Neon, true),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, has!("avx2", "fma", "f16c")),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, has!("avx512f", "avx512bw", "avx512dq", "avx512vl")),
        ];
        known.into_iter().filter_map(|(isa, present)| present.then_some(Self(isa)))
    }

    /// The widest level, unless the environment variable `RUSHLIGHT_SIMD` names another one that
    /// this processor has.
    pub fn best() -> Self {
        #[cfg(feature = "std")]
        if let Ok(name) = std::env::var("RUSHLIGHT_SIMD") {
            match Self::available().find(|level| level.name().eq_ignore_ascii_case(name.trim())) {
                Some(level) => return level,
                None if name.is_empty() => {}
                None => {
                    let names: alloc::vec::Vec<_> = Self::available().map(Self::name).collect();
                    let names = names.join(", ");
                    // Unlike `eprintln!`, this does not panic if the stream is closed.
                    let line = format_args!(
                        "ignoring RUSHLIGHT_SIMD={name}: this processor has {names}\n"
                    );
                    _ = std::io::Write::write_fmt(&mut std::io::stderr(), line);
                }
            }
        }
        Self::available().fold(Self(Isa::Portable), Self::max)
    }

    /// `portable`, `neon`, `avx2` or `avx512`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Isa::Portable => "portable",
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            Isa::Neon => "neon",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => "avx512",
        }
    }

    pub(crate) fn isa(self) -> Isa {
        self.0
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates an expression with a name standing for a level's [`Vector`](super::Vector) type.
macro_rules! with_vector {
    ($level:expr, $name:ident => $body:expr) => {
        match $level.isa() {
            $crate::simd::Isa::Portable => {
                type $name = $crate::simd::portable::Portable;
                $body
            }
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            $crate::simd::Isa::Neon => {
                type $name = $crate::simd::neon::Neon;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2 => {
                type $name = $crate::simd::avx2::Avx2;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512 => {
                type $name = $crate::simd::avx512::Avx512;
                $body
            }
        }
    };
}
pub(crate) use with_vector;
