use rushlight_formats::table::{DecimalMark, Options, Schema, Table, Writer};
use rushlight_formats::text;

const CLEAN: &str = "length,width,kind\n5.1,1200,setosa\n-0.25,3,rosé\n7,45000.5,setosa\n";

fn read(text: &str) -> Table {
    Table::parse(text.as_bytes(), &Options::default())
        .unwrap_or_else(|error| panic!("{text}{error}"))
}

#[track_caller]
fn assert_refused(text: &str, options: &Options, cause: &str) {
    let message = Table::parse(text.as_bytes(), options).unwrap_err().to_string();
    assert!(message.contains(cause), "expected {cause:?} in: {message}");
}

#[test]
fn text_columns_become_sorted_categories() {
    let table = read(CLEAN);
    assert_eq!(table.columns[0].values, [5.1, -0.25, 7.]);
    assert_eq!(table.columns[1].values, [1200., 3., 45000.5]);
    assert_eq!(table.columns[2].values, [1., 0., 1.]);
    assert_eq!(table.columns[2].field.categories().unwrap(), ["rosé", "setosa"]);
    assert_eq!(table.rows(), 3);
}

#[test]
fn every_way_of_saving_gives_the_same_table() {
    let semicolons = CLEAN.replace(',', ";");
    for variant in [
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', "   ").replace('\n', " \n "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', " , ").replace("rosé ", "\"rosé\""),
        CLEAN.replace("rosé", " \"rose\u{301}\""),
        CLEAN.replace('\n', ",,\n\n  \n,,,,\n"),
        CLEAN.replace("-0.25", "−２５%").replace("45000.5", "\"$45,000.50\""),
        CLEAN.replace("-0.25", "(0.25)").replace("1200", "1.2E+03"),
        CLEAN.replace("5.1", "\"5,1\"").replace("-0.25", "\"-0,25\""),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}"),
        format!("Flowers, 2024\n\n{CLEAN}"),
        format!("Flowers,,\nExported,3,\n,,\n{CLEAN}"),
        format!("sep=;\n{semicolons}"),
        format!("Flowers, by size\n{}", semicolons.replace('.', ",").replace("1200", "1.200")),
        semicolons.replace('.', ",").replace("45000", "45\u{202f}000"),
        CLEAN.lines().zip(["", "0", "1", "2"]).map(|(row, i)| format!("{i},{row}\n")).collect(),
    ] {
        assert_eq!(read(&variant).columns, read(CLEAN).columns, "{variant}");
    }
    let utf16: Vec<_> =
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Table::parse(&utf16, &Options::default()).unwrap(), read(CLEAN));
}

#[test]
fn spellings_of_a_category_merge_but_short_codes_keep_their_case() {
    let table = read("kind,gene\nRose,Aa\nrose,aa\nrose,AA\nROSE.,aa\n");
    assert_eq!(table.columns[0].field.categories().unwrap(), ["rose"]);
    assert_eq!(table.columns[1].field.categories().unwrap(), ["AA", "Aa", "aa"]);
}

#[test]
fn a_bad_cell_is_reported_with_its_row_and_column() {
    let refused = |text: &str, cause| assert_refused(text, &Options::default(), cause);
    let titled = format!("Title\r\n\r\n{}", CLEAN.replace("\n-", "\n\n-"));
    refused(
        &titled.replace("-0.25", "1.2.3"),
        "row 6: column \"length\": \"1.2.3\" is not a number",
    );
    refused(&CLEAN.replace("5.1", "big"), "row 2: column \"length\": \"big\" is not a number");
    refused(&CLEAN.replace("1200", "inf"), "row 2: column \"width\": \"inf\" is not a number");
    refused(&CLEAN.replace("1200", "1e99"), "row 2: column \"width\": \"1e99\" is too large");
    refused(&CLEAN.replace("1200", ""), "row 2: column \"width\": the value is missing");
    refused(&CLEAN.replace(",rosé", ""), "row 3: column \"kind\": the value is missing");
    refused(&CLEAN.replace("rosé", "#N/A"), "row 3: column \"kind\": the value is missing (#N/A)");
    refused(&CLEAN.replace("\n7", "\n\"7,5\""), "row 4: column \"length\": \"7,5\" has another");
    refused(&CLEAN.replace("5.1", "5,1"), "row 2: cell 4, \"setosa\", has no column name");
    refused(&CLEAN.replace("rosé", "\"rosé"), "row 3: a quote opens here and never closes");
    refused(&format!("{CLEAN}Source: me\n"), "row 5: \"Source: me\" has no separator");
    refused(&CLEAN.replace("width", "length"), "more than one column is called \"length\"");
    refused(&CLEAN.replace("width", ""), "row 2 looks like data");
    for json in [
        "{\"x\": 1, \"y\": \"x\"}\n{\"x\": 2, \"y\": \"y\"}\n",
        "[\n {\"x\": 1}]",
        "[1, 2]\n[3, 4]\n",
    ] {
        refused(json, "this is JSON");
    }
    refused("a,b\n", "no rows");
    refused(" \n", "empty");
    refused("PK\x03\x04", "save the sheet as CSV");
}

#[test]
fn an_ambiguous_number_needs_evidence_or_an_option() {
    let (unclear, none) = ("a;b\n1.234;5\n", Options::default());
    assert_refused(unclear, &none, "row 2: column \"a\": \"1.234\" may be 1.234 or 1234");
    assert_refused("a,b\n\"1,234\",5\n", &none, "may be 1234 or 1.234");
    assert_eq!(read("a,b\n1.234,5\n").columns[0].values, [1.234]);
    assert_eq!(read("a;b\n1.234;0,5\n").columns[0].values, [1234.]);
    assert_eq!(read("a;b\n1.234;0.5\n").columns[0].values, [1.234]);
    let options = Options { decimal_mark: Some(DecimalMark::Comma), ..none };
    assert_eq!(Table::parse(unclear.as_bytes(), &options).unwrap().columns[0].values, [1234.]);
}

#[test]
fn a_column_can_be_declared_categorical() {
    let options = Options { categorical: vec!["Doors".into()], ..Options::default() };
    let table = Table::parse(b"doors\n2\n4\n5more\n", &options).unwrap();
    assert_eq!(table.columns[0].field.categories().unwrap(), ["2", "4", "5more"]);
}

#[test]
fn an_ignored_column_may_have_gaps_and_stray_cells() {
    let ignoring = |names: &[&str]| Options {
        ignored: names.iter().map(|&name| name.into()).collect(),
        ..Options::default()
    };
    let text = "age,cabin,kind\n1.5,,a\n2,17,b\n3,C85,a\n";
    let table = Table::parse(text.as_bytes(), &ignoring(&["Cabin"])).unwrap();
    assert_eq!(table, read("age,kind\n1.5,a\n2,b\n3,a\n"));
    assert_refused(text, &ignoring(&["deck"]), "there is no column \"deck\"");
    assert_refused(text, &ignoring(&["age", "cabin", "kind"]), "no column is left");
}

#[test]
fn new_rows_are_read_against_a_saved_schema() {
    let saved = r#"{"version":1,"columns":[{"name":"length","categories":null},{"name":"width","categories":null},{"name":"kind","categories":["rosé","setosa"]}]}"#;
    assert_eq!(Schema::from_json(saved).unwrap(), read(CLEAN).schema());
    assert_eq!(Schema::from_json(&read(CLEAN).schema().to_json()).unwrap(), read(CLEAN).schema());
    let options = Options { schema: Some(Schema::from_json(saved).unwrap()), ..Options::default() };
    let table = Table::parse(b"New\nKind;notes;WIDTH;Length\nSetosa;;2,5;1\n", &options).unwrap();
    assert_eq!(
        table.columns.iter().map(|column| column.values[0]).collect::<Vec<_>>(),
        [1., 2.5, 1.]
    );

    assert_refused("length,kind\n1,setosa\n", &options, "there is no column \"width\"");
    assert_refused(
        &CLEAN.replace("rosé", "tulip"),
        &options,
        "\"tulip\" is not one of its categories",
    );
    assert!(
        Schema::from_json(&saved.replace(":1", ":3"))
            .unwrap_err()
            .to_string()
            .contains("version 3")
    );
}

#[test]
fn written_text_never_becomes_a_formula() {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file);
    writer.row(["=1+1", " @SUM(A1)", "-2+3", "+x", "a;=b", "\t=c"]).unwrap();
    writer.row(["-1.5e-3", "a-b", "x,\"y\"", "é", "+", "--"]).unwrap();
    writer.finish().unwrap();
    let expected = "'=1+1,' @SUM(A1),'-2+3,'+x,a;'=b,\t'=c\n-1.5e-3,a-b,\"x,\"\"y\"\"\",é,+,--\n";
    assert_eq!(String::from_utf8(file).unwrap(), expected);
}

#[test]
fn text_is_the_same_from_any_system_or_says_why_not() {
    let utf16: Vec<_> = "\u{feff}é\r\n b\r\n".encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in ["\u{feff}é\n b\n".as_bytes(), "e\u{301}\r b\r".as_bytes(), &utf16] {
        assert_eq!(text::decode(bytes).unwrap(), "é\n b\n");
    }
    let message = text::decode(b"one\r\ncaf\xe9\r\n").unwrap_err().to_string();
    assert!(message.starts_with("line 2 has bytes that are not UTF-8"), "{message}");
}
