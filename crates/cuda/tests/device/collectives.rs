//! NCCL as a world of one.

use rushlight_cuda::{Communicator, backend};
use rushlight_kernel::{Buffer, DType, Exchange, Result, Spec};

#[test]
#[ignore = "needs a GPU and NCCL, or the emulator"]
fn each_exchange_returns_what_its_input_held_at_the_start() -> Result<()> {
    let (gpu, alone) = (backend(0)?, Communicator::join(0, Communicator::new_id()?, 0, 1)?);
    let exchanges =
        [Exchange::AllReduce, Exchange::Broadcast(0), Exchange::AllGather, Exchange::ReduceScatter];
    for (dtype, len) in [(DType::F32, 1000), (DType::I64, 7), (DType::BF16, 3), (DType::F32, 0)] {
        let spec = Spec::contiguous(dtype, &[1, len]);
        let values = |n: usize| Vec::from_iter((0..spec.bytes()).map(|i| (1 + n + i % 50) as u8));
        // All are in flight together, and their one input keeps changing.
        let (mut input, mut transfers) = (Buffer::from_bytes(gpu, &values(0))?, Vec::new());
        for (number, exchange) in exchanges.into_iter().enumerate() {
            input.write(0, &values(number))?;
            // SAFETY: the input is on that GPU and holds the spec.
            transfers.push(unsafe { alone.start(exchange, &input, &spec) }?);
        }
        for (number, transfer) in transfers.into_iter().enumerate() {
            let mut found = vec![0; spec.bytes()];
            let output = Buffer::from_bytes(gpu, &found)?;
            // SAFETY: the output is new, and on that GPU.
            unsafe { transfer.finish(&output) }?;
            output.read(0, &mut found)?;
            assert_eq!(found, values(number));
        }
    }
    Ok(())
}
