//! Tables as source text. What each entry means is told where its trait is declared.

use crate::PLAIN;

fn each(count: u64, entry: impl Fn(u64) -> String) -> String {
    (0..count).map(entry).collect()
}

pub fn digits() -> String {
    let pairs = each(100, |pair| {
        let a = pair / 10;
        let b = pair % 10;
        let sum = a + b;
        let difference = 10 + a - b;
        let product = a * b;
        format!(
            "pub struct P{a}{b};
            impl Pair for P{a}{b} {{
                type Sum = D{}; type Carry = D{};
                type Difference = D{}; type Borrow = D{};
                type Product = D{}; type Tens = D{};
                type Order = {:?};
            }}",
            sum % 10,
            sum / 10,
            difference % 10,
            1 - difference / 10,
            product % 10,
            product / 10,
            a.cmp(&b),
        )
    });
    let [any, pairs_only, pages_only] =
        ["", ": Pair", ": Page"].map(|bound| each(10, |i| format!("A{i}{bound},")));
    let digits = each(10, |a| {
        let alone = spelled(a);
        let row = each(10, |b| format!("P{a}{b},"));
        format!(
            "pub struct D{a};
            impl Digit for D{a} {{
                type Alone = {alone};
                type With<B: Digit> = B::PickPair<{row}>;
                type PickPair<{pairs_only}> = A{a};
                type PickPage<{pages_only}> = A{a};
                type Pick<{any}> = A{a};
            }}"
        )
    });
    pairs + &digits
}

pub fn numbers() -> String {
    let spellings =
        each(PLAIN, |n| format!("impl Spelled for Fixed<{n}> {{ type Digits = {}; }}", spelled(n)));
    let page = |name: &str, page: u64, entry: &dyn Fn(u64) -> String| {
        let row = |tens| each(10, |units| entry(page * 100 + tens * 10 + units) + ",");
        let rows = each(10, |tens| format!("U::Pick<{}>,", row(tens)));
        format!(
            "pub struct {name}{page};
            impl Page for {name}{page} {{
                type Entry<T: Digit, U: Digit, A, B, C> = T::Pick<{rows}>;
            }}"
        )
    };
    let plain = each(PLAIN / 100, |at| page("Plain", at, &|n| format!("Fixed<{n}, A, B, C>")));
    let groups = each(10, |at| page("Group", at, &|n| format!("digits::_{n:03}")));
    let chapters = each(10, |digit| {
        // The pages past the table's end are never read.
        let page = |hundreds| format!("Plain{},", (digit * 10 + hundreds) % (PLAIN / 100));
        format!(
            "impl Chapter for D{digit} {{
                type Plain<H: Digit> = H::PickPage<{}>;
                type Groups = Group{digit};
            }}",
            each(10, page)
        )
    });
    spellings + &plain + &groups + &chapters
}

pub fn groups() -> String {
    each(1000, |n| {
        let hundreds = n / 100;
        let tens = n / 10 % 10;
        let units = n % 10;
        format!(
            "#[doc = \"Three digits.\"] pub struct _{n:03};
            impl Group for _{n:03} {{
                const SCALE: usize = 1000;
                const VALUE: usize = {n};
                type After<N: Nat> = Shift<Shift<Shift<N, D{hundreds}>, D{tens}>, D{units}>;
            }}"
        )
    })
}

fn spelled(number: u64) -> String {
    match number {
        0 => "Zero".into(),
        _ => format!("Digits<D{}, {}>", number % 10, spelled(number / 10)),
    }
}
