//! Reporting to QEMU, through semihosting.

use cortex_m_semihosting::{debug, hprintln};

unsafe extern "C" {
    static _stack_start: u32;
}

/// Where the room for the stack ends, and with it the heap's. `run.sh` checks that it was enough.
pub fn stack_floor() -> *const u32 {
    (&raw const _stack_start).wrapping_byte_sub(16 * 1024)
}

/// Prints six decimals, without the 20 KB that formatting a float takes.
pub fn report_loss(loss: f32) {
    let millionths = (loss * 1e6) as u32;
    hprintln!("loss {}.{:06}", millionths / 1_000_000, millionths % 1_000_000);
}

/// Reports the test's result and the deepest that the stack has been, and ends the emulation.
pub fn finish(right: usize, rows: usize) -> ! {
    let (mut lowest, top) = (stack_floor(), &raw const _stack_start);
    // SAFETY: all RAM above the statics is painted at reset.
    while lowest < top && unsafe { lowest.read_volatile() } == cortex_m_rt::STACK_PAINT_VALUE {
        lowest = lowest.wrapping_add(1);
    }
    hprintln!("right {} of {}\nstack {}", right, rows, top as usize - lowest as usize);
    exit(debug::EXIT_SUCCESS)
}

pub fn fail(message: &dyn core::fmt::Display) -> ! {
    hprintln!("error: {}", message);
    exit(debug::EXIT_FAILURE)
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    fail(&info.message())
}
