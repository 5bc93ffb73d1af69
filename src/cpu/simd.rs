//! Compiling a plain loop once for each instruction set, and choosing among them at run time.

use std::sync::LazyLock;

use fearless_simd::Level;

/// The best level that the CPU has, unless `NARROWCAST_SIMD` names a lesser one.
pub(super) static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let best = Level::new();
    match std::env::var("NARROWCAST_SIMD").as_deref() {
        Ok("baseline") => Level::baseline(),
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        Ok("avx2") => best.as_avx2().map_or(best, Level::Avx2),
        _ => best,
    }
});

/// Runs `work` with the chosen instructions. NEON is part of its architecture's baseline.
#[inline(always)]
pub(super) fn dispatch<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    match *LEVEL {
        Level::Avx512(avx512) => return fearless_simd::Simd::vectorize(avx512, work),
        Level::Avx2(avx2) => return fearless_simd::Simd::vectorize(avx2, work),
        _ => {}
    }
    baseline(work)
}

#[inline(never)]
fn baseline<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Compiles its body for each instruction set. Whatever the body calls must be inlined into it.
macro_rules! vectorized {
    ($($body:tt)*) => {
        $crate::cpu::simd::dispatch(#[inline(always)] move || { $($body)* })
    };
}
pub(super) use vectorized;

/// Compiles `$body` for each listed value of `$value`, which it sees as the constant `$name`.
/// A listed value is a literal or the name of a constant.
macro_rules! specialized {
    ($name:ident: $type:ty = $value:expr, [$($case:tt),*] => $body:expr) => {
        match $value {
            $($case => {
                const $name: $type = $case;
                $body
            })*
            #[allow(unreachable_patterns)]
            other => unreachable!("no kernel for {other}"),
        }
    };
}
pub(super) use specialized;

/// Codes of `N` bytes, at any alignment.
#[inline(always)]
pub(super) fn words<const N: usize>(bytes: &[u8], len: usize) -> &[[u8; N]] {
    &bytes.as_chunks().0[..len]
}

#[inline(always)]
pub(super) fn words_mut<const N: usize>(bytes: &mut [u8]) -> &mut [[u8; N]] {
    bytes.as_chunks_mut().0
}

/// The code in a word of 1, 2 or 4 bytes.
#[inline(always)]
pub(super) fn load<const N: usize>(word: [u8; N]) -> u32 {
    let mut bytes = [0; 4];
    bytes[..N].copy_from_slice(&word);
    u32::from_le_bytes(bytes)
}

/// The low `N` bytes of `code`.
#[inline(always)]
pub(super) fn store<const N: usize>(code: u32) -> [u8; N] {
    let mut word = [0; N];
    word.copy_from_slice(&code.to_le_bytes()[..N]);
    word
}
