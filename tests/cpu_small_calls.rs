//! After a thread's first call, small ones allocate nothing, and none starts the thread pool.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use narrowcast::{Cast, Format, Quantized, Rounding, Scheme, Shape};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: both calls go to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn small_calls_use_no_allocator_and_no_pool() -> narrowcast::Result<()> {
    let shape = Shape::new(13, 1001);
    let (mut values, mut bytes) = (vec![0.3f32; 13 * 1001], vec![0u8; 16 * 13 * 1001]);
    let tensor = |&(_, scheme): &(_, Scheme)| Quantized::new(scheme, shape);
    let mut tensors = Scheme::PRESETS.iter().map(tensor).collect::<Result<Vec<_>, _>>()?;
    narrowcast::amax(&values)?;

    let before = ALLOCATIONS.get();
    assert!(before > 0);
    for &format in Format::ALL {
        let cast = Cast::to(format).rounding(Rounding::Stochastic);
        let room = &mut bytes[..format.bytes_for(shape.elements()) as usize];
        narrowcast::convert(cast, &values, room)?;
    }
    narrowcast::round_trip_in_place(Cast::to(Format::FLOAT8_E5M2), &mut values)?;
    for tensor in &mut tensors {
        narrowcast::quantize(&values, tensor)?;
        narrowcast::dequantize(tensor, &mut values)?;
        narrowcast::fake_quantize_in_place(tensor.scheme, shape, &mut values)?;
    }
    assert_eq!(ALLOCATIONS.get(), before);
    // This fails once the pool has started.
    assert!(rayon::ThreadPoolBuilder::new().build_global().is_ok());
    Ok(())
}
