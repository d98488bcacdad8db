//! What only shows in large arrays: long sums, far offsets, and the order in which threads add.

use rushlight_cpu::{backend, set_threads};
use rushlight_kernel::op::{Background, WriteSlice};
use rushlight_kernel::row::{Formula, Norm};
use rushlight_kernel::{Buffer, DType, Layout, Map, Named, Op, Quant, Reduction, Spec};

use crate::call::{floats, run, run_on};

fn matrix(rows: usize, cols: usize) -> Spec {
    Spec::contiguous(DType::F32, &[rows, cols])
}

fn sum() -> Op {
    Op::Reduce(Reduction::Sum, Map::identity(DType::F32))
}

#[test]
fn a_sum_goes_on_past_the_last_whole_f32() {
    const LONG: usize = 20_000_000;
    let ones = [1f32.to_le_bytes(); 2].concat();
    let down = Spec { dtype: DType::F32, layout: Layout::contiguous(&[2]).expand(&[LONG, 2]) };
    let across = Spec { dtype: DType::F32, layout: Layout::contiguous(&[2, 1]).expand(&[2, LONG]) };
    for (input, output) in [(down, matrix(1, 2)), (across, matrix(2, 1))] {
        let totals = run(backend(), &sum(), &[(&input, &ones)], &[&output]);
        assert_eq!(floats(&totals[0]), [LONG as f32; 2]);
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn offsets_go_past_32_bits() {
    // Only three short rows are ever touched, so the system need not provide the rest.
    let layout = Layout::contiguous(&[3, (1 << 31) + 8]).slice(1, 2, 4, 1);
    let view = Spec { dtype: DType::U8, layout };
    // SAFETY: only the view is read, and it is written first.
    let buffer = unsafe { Buffer::uninit(backend(), view.bytes()) }.unwrap();
    view.layout.for_each_index(|at| {
        let address = (buffer.handle() + view.layout.address(at)) as *mut u8;
        // SAFETY: the CPU's handles are addresses, and the view lies in the buffer.
        unsafe { *address = (4 * at[0] + at[1]) as u8 };
    });
    let (buffers, identity) = ([buffer], Map::identity(DType::U8));
    let of = |op, shape: &[usize]| {
        let output = Spec::contiguous(DType::U8, shape);
        run_on(backend(), &op, (std::slice::from_ref(&view), &buffers), &[&output]).remove(0)
    };
    assert_eq!(of(Op::Map(identity.clone()), &[3, 4]), Vec::from_iter(0..12));
    assert_eq!(of(Op::Reduce(Reduction::Max, identity), &[3, 1]), [3, 7, 11]);
    assert_eq!(of(Op::Scan { reduction: Reduction::Min, dim: 0 }, &[3, 4]), [0, 1, 2, 3].repeat(3));
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    const ROWS: usize = 3001;
    const COLS: usize = 203;
    let scattered = |i: usize| (i as u32).wrapping_mul(2_654_435_761) >> 8;
    let values: Vec<u8> =
        (0..ROWS * COLS).flat_map(|i| (scattered(i) as f32 * 1e-7 - 0.8).to_le_bytes()).collect();
    let indices: Vec<u8> =
        (0..ROWS).flat_map(|i| i64::from(scattered(i) % 7).to_le_bytes()).collect();
    let [row, column] = [COLS, ROWS].map(|len| Spec::contiguous(DType::F32, &[len]));
    let (x, table) = (matrix(ROWS, COLS), matrix(7, COLS));
    let index =
        Spec { dtype: DType::I64, layout: Layout::contiguous(&[ROWS, 1]).expand(&[ROWS, COLS]) };
    let filled = |spec| (spec, &values[..]);
    let all = || {
        let sums = [matrix(1, 1), matrix(1, COLS), matrix(ROWS, 1)]
            .map(|output| run(backend(), &sum(), &[filled(&x)], &[&output]));
        let norm = Formula::NormBackward(Norm { centered: true, eps: 1e-5 });
        let norm = Op::Named(Named::Row(norm.into()));
        let norm =
            run(backend(), &norm, &[&x, &x, &row, &column, &column].map(filled), &[&x, &row, &row]);
        let scatter = Op::Scatter { dim: 0, reduction: Some(Reduction::Sum) };
        (
            sums,
            norm,
            run(backend(), &scatter, &[filled(&table), (&index, &indices), filled(&x)], &[&table]),
        )
    };
    let results = [1, 2, 7, 0].map(|threads| {
        set_threads(threads);
        all()
    });
    assert!(results.iter().all(|result| *result == results[0]));
}

#[test]
fn a_quantised_product_is_the_same_however_its_rows_are_shared_out() {
    const ROWS: usize = 301;
    const COLUMNS: usize = 70;
    // Whole numbers with a greatest of 127 in each run, and scales of 1, make every sum exact.
    let input = |at: usize| if at.is_multiple_of(32) { 127 } else { (at * at % 251) as i32 - 125 };
    let weight = |at: usize| (at * 37 % 23) as i8 - 11;
    let x: Vec<_> = (0..ROWS * 64).flat_map(|at| (input(at) as f32).to_le_bytes()).collect();
    let block = |number: usize| {
        let integers = (32 * number..32 * (number + 1)).map(|at| weight(at).cast_unsigned());
        half::f16::ONE.to_le_bytes().into_iter().chain(integers)
    };
    let blocks: Vec<_> = (0..2 * COLUMNS).flat_map(block).collect();
    let product = |at: usize| {
        let term = |i| input(at / COLUMNS * 64 + i) * i32::from(weight(at % COLUMNS * 64 + i));
        (0..64).map(term).sum::<i32>() as f32
    };
    let expected: Vec<_> = (0..ROWS * COLUMNS).map(product).collect();

    let op = Op::Named(Named::QuantizedMatmul(Quant::Q8_0, Map::identity(DType::F32)));
    let specs = [matrix(ROWS, 64), Spec::contiguous(DType::U8, &[COLUMNS, 2, 34])];
    for threads in [1, 2, 20, 0] {
        set_threads(threads);
        let inputs = [(&specs[0], &x[..]), (&specs[1], &blocks[..])];
        let results = run(backend(), &op, &inputs, &[&matrix(ROWS, COLUMNS)]);
        assert!(floats(&results[0]) == expected, "on {threads} threads");
    }
}

#[test]
fn a_long_sort_is_stable_however_its_keys_are_spread() {
    const LEN: usize = 70_001;
    let scattered = |i: usize| (i as i64).wrapping_mul(0x1e37_79b9_7f4a_7c15);
    let spreads: [&dyn Fn(usize) -> i64; 5] = [
        &scattered,
        &|i| scattered(i) >> 58,
        &|i| scattered(i) >> (i % 64),
        &|i| if i == 9 { i64::MAX } else { scattered(i) >> 45 },
        &|_| 3,
    ];
    let spec = Spec::contiguous(DType::I64, &[LEN]);
    let bytes = |values: &[i64]| Vec::from_iter(values.iter().flat_map(|x| x.to_le_bytes()));
    for (number, spread) in spreads.into_iter().enumerate() {
        let values = Vec::from_iter((0..LEN).map(spread));
        for descending in [false, true] {
            let mut order = Vec::from_iter(0..LEN as i64);
            order.sort_by_key(
                |&at| if descending { !values[at as usize] } else { values[at as usize] },
            );
            let sorted = Vec::from_iter(order.iter().map(|&at| values[at as usize]));
            let sort = Op::Sort { dim: 0, descending };
            let found = run(backend(), &sort, &[(&spec, &bytes(&values))], &[&spec, &spec]);
            assert!(found == [bytes(&sorted), bytes(&order)], "spread {number}");
        }
    }
}

#[test]
fn pieces_of_an_output_that_outgrows_the_cache_all_land() {
    const ROWS: usize = 20_011;
    let (piece, output) = (matrix(ROWS, 40), matrix(ROWS, 100));
    let counting = |spec: &Spec| {
        Vec::from_iter((0..spec.layout.numel()).flat_map(|at| (at as f32).to_le_bytes()))
    };
    // The two overlap, and the second is read from its last row to its first.
    let regions = Vec::from([5, 25].map(|start| output.layout.slice(1, start, 40, 1)));
    let flipped = Spec { layout: piece.layout.flip(0), ..piece };
    let (base, values) = (counting(&output), counting(&piece));
    let inputs = [(&output, &base[..]), (&piece, &values[..]), (&flipped, &values[..])];
    for background in [Background::Input, Background::Zeros] {
        let has_base = background == Background::Input;
        let write = WriteSlice { background, regions: regions.clone(), add: true, shift: None };
        let inputs = &inputs[usize::from(!has_base)..];
        let found = floats(&run(backend(), &Op::WriteSlice(write), inputs, &[&output])[0]);
        for (at, &found) in found.iter().enumerate() {
            let (row, col) = (at / 100, at % 100);
            let part = |row: usize, start: usize| {
                if (start..start + 40).contains(&col) { row * 40 + col - start } else { 0 }
            };
            let expected = usize::from(has_base) * at + part(row, 5) + part(ROWS - 1 - row, 25);
            assert_eq!(found, expected as f32, "at {row}, {col}");
        }
    }
}
