//! The input is a table, which must read the same against its own schema.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    use rushlight_formats::table::{Options, Schema, Table};

    let Ok(table) = Table::parse(input, &Options::default()) else { return };
    assert!(table.rows() > 0 && table.columns.iter().all(|it| it.values.len() == table.rows()));
    let schema = Some(Schema::from_json(&table.schema().to_json()).unwrap());
    assert_eq!(Table::parse(input, &Options { schema, ..Options::default() }).unwrap(), table);
});
