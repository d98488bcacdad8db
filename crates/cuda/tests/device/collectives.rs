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
        let (mut input, mut transfers) = (Buffer::new(gpu, spec.bytes())?, Vec::new());
        for (number, exchange) in exchanges.into_iter().enumerate() {
            gpu.write(&mut input, &values(number))?;
            transfers.push(alone.start(exchange, &input, &spec)?);
        }
        for (number, transfer) in transfers.into_iter().enumerate() {
            let (output, mut found) = (Buffer::new(gpu, spec.bytes())?, vec![0; spec.bytes()]);
            transfer.finish(&output)?;
            gpu.read(&output, 0, &mut found)?;
            assert_eq!(found, values(number));
        }
    }
    Ok(())
}
