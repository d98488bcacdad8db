//! The input is a table, which must read the same against its own schema.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    use rushlight_formats::table::{Options, Schema, Table};

    let options = Options { allow_missing: input.len() % 2 == 1, ..Options::default() };
    let Ok(table) = Table::parse(input, &options) else { return };
    assert!(table.rows() > 0 && table.columns.iter().all(|it| it.values.len() == table.rows()));
    let schema = Schema::from_json(&table.schema().to_json()).unwrap();
    assert_eq!(schema, table.schema());
    // Against a schema, a row that only adds up to the others is read like any other.
    if !table.total_rows.is_empty() {
        return;
    }
    let header = Some(table.unnamed_width.is_none());
    let again = Table::parse(input, &Options { schema: Some(schema), header, ..options }).unwrap();
    let bits = |table: &Table| {
        let values = table.columns.iter().flat_map(|column| &column.values);
        Vec::from_iter(values.map(|value| value.to_bits()))
    };
    assert_eq!((bits(&again), again.row_numbers), (bits(&table), table.row_numbers));
});
