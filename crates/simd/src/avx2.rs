//! The few steps that the compiler does not find by itself.

use std::arch::x86_64::{
    __m128i, __m256i, _mm256_and_si256, _mm256_permutevar8x32_epi32, _mm256_set_m128i,
    _mm256_set1_epi32, _mm256_shuffle_epi8, _mm256_srlv_epi32,
};
use std::mem::transmute;
use std::sync::LazyLock;

/// Proof that the CPU has AVX2 and the bit instructions that came with it.
#[derive(Clone, Copy)]
pub(crate) struct Cpu(());

static DETECTED: LazyLock<Option<Cpu>> = LazyLock::new(|| {
    let has_all = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("lzcnt")
        && is_x86_feature_detected!("popcnt");
    has_all.then_some(Cpu(()))
});

impl Cpu {
    #[inline]
    pub fn detect() -> Option<Self> {
        *DETECTED
    }

    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        fn with_features<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe { with_features(work) }
    }

    /// Lane `i` of the result is `values[lanes[i]]`.
    #[inline(always)]
    pub fn permute(self, values: [u32; 8], lanes: [u32; 8]) -> [u32; 8] {
        // SAFETY: `self` proves AVX2, and any 32 bytes are valid as either type.
        unsafe {
            let [values, lanes] = transmute::<[[u32; 8]; 2], [__m256i; 2]>([values, lanes]);
            transmute::<__m256i, [u32; 8]>(_mm256_permutevar8x32_epi32(values, lanes))
        }
    }

    /// Each lane takes four bytes out of its half of the input, and is shifted down and masked.
    #[inline(always)]
    pub fn extract(
        self,
        halves: [[u8; 16]; 2],
        bytes: [u8; 32],
        shifts: [u32; 8],
        mask: u32,
    ) -> [u32; 8] {
        // SAFETY: `self` proves AVX2, and any bytes of the right count are valid as these types.
        unsafe {
            let [low, high] = transmute::<[[u8; 16]; 2], [__m128i; 2]>(halves);
            let bytes = transmute::<[u8; 32], __m256i>(bytes);
            let words = _mm256_shuffle_epi8(_mm256_set_m128i(high, low), bytes);
            let shifted = _mm256_srlv_epi32(words, transmute::<[u32; 8], __m256i>(shifts));
            let masked = _mm256_and_si256(shifted, _mm256_set1_epi32(mask.cast_signed()));
            transmute::<__m256i, [u32; 8]>(masked)
        }
    }
}
