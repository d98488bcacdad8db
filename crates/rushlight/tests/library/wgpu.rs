//! Whole models on wgpu. The backend's own tests are in its crate.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use rushlight::ErrorKind;
use rushlight::prelude::*;

#[test]
#[ignore = "needs an adapter"]
fn training_on_wgpu_follows_the_cpu_and_a_bad_index_is_reported() -> Result<()> {
    let gpu: Device = "wgpu".parse()?;
    crate::cuda::assert_training_follows_the_cpu(gpu)?;

    // In the same test, since the fault goes to whichever thread reads next.
    gpu.scope(|| {
        crate::moments::equal_values_normalise_to_zero()?;
        crate::moments::spreads_hold_at_any_magnitude()?;
        crate::rows::assert_ends_with_several_results_work()?;
        let rows = Tensor::ones([3, 2])?.index_select(0, &tensor![3i64])?;
        let error = rows.to_vec::<f32>().unwrap_err();
        assert!(error.to_string().contains("index 3 is out of range for size 3"), "{error}");
        let columns = tensor![[1i64, 2], [3, 4]].transpose(0, 1)?;
        let read =
            pin!(columns.to_vec_async::<f64>()).poll(&mut Context::from_waker(Waker::noop()));
        assert!(matches!(read, Poll::Ready(Ok(values)) if values == [1.0, 3.0, 2.0, 4.0]));
        Ok(())
    })
}

#[test]
#[ignore = "needs an adapter"]
fn the_best_device_is_never_a_software_adapter() -> Result<()> {
    let first = Device::wgpu(0)?;
    let software = first.description().ends_with("in software");
    assert_eq!(Device::best(), if software { Device::cpu() } else { first });
    Ok(())
}

#[test]
fn an_adapter_that_is_not_there_is_an_error_that_says_why() {
    let error = "wgpu:4096".parse::<Device>().unwrap_err();
    assert!(error.to_string().contains("adapter"), "{error}");
    assert_eq!(error.kind(), ErrorKind::Device);
}
