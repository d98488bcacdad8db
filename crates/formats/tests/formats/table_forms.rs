//! Tables as they are published: with gaps, no header, dates and totals.

use rushlight_formats::table::{DateOrder, Kind, Options, Schema, Table, format_date};

fn lenient() -> Options {
    Options { allow_missing: true, ..Options::default() }
}

#[track_caller]
fn read_with(text: &str, options: &Options) -> Table {
    Table::parse(text.as_bytes(), options).unwrap_or_else(|error| panic!("{text}{error}"))
}

#[track_caller]
fn read(text: &str) -> Table {
    read_with(text, &lenient())
}

#[track_caller]
fn assert_refused(text: &str, options: &Options, cause: &str) {
    let message = Table::parse(text.as_bytes(), options).unwrap_err().to_string();
    assert!(message.contains(cause), "expected {cause:?} in: {message}");
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|i| line(i) + "\n").collect()
}

fn plants() -> String {
    lines(40, |i| {
        format!("{}.5,{},{}", i * 7 % 20, ["clay", "sand"][i % 2], ["tall", "short"][i % 3 % 2])
    })
}

fn names(table: &Table) -> Vec<&str> {
    table.columns.iter().map(|column| &*column.field.name).collect()
}

#[test]
fn a_column_that_is_mostly_gaps_still_holds_numbers() {
    for gap in ["?", "", "NA", "-", "Unknown", "not weighed"] {
        let rows =
            lines(200, |i| format!("{},a", if i % 20 < 11 { gap.into() } else { i.to_string() }));
        let table = read(&format!("size,soil\n{rows}"));
        assert_eq!(
            table.columns[0].values.iter().filter(|value| value.is_nan()).count(),
            110,
            "{gap}"
        );
        let schema = Some(Schema::from_json(&table.schema().to_json()).unwrap());
        let new =
            read_with(&format!("size,soil\n9.999,a\n{gap},a\n"), &Options { schema, ..lenient() });
        assert!(new.columns[0].values[0] == 9.999 && new.columns[0].values[1].is_nan());
    }
}

#[test]
fn a_few_numbers_with_a_recurring_text_are_categories() {
    let children = lines(40, |i| ["0", "1", "2", "3+"][i % 4].into());
    let table = read(&format!("children\n{children}"));
    assert_eq!(table.columns[0].field.categories().unwrap(), ["0", "1", "2", "3+"]);
    assert_refused("children\n0\n1\n2\n3+\n1\n", &lenient(), "CsvOptions::categorical");
}

#[test]
fn a_first_row_like_the_others_is_data() {
    for first in ["8.44,sand,tall", "?,sand,tall", ",sand,tall", "8.44,,tall", "Plants\n8.44,sand,"]
    {
        let table = read(&format!("{first}\n{}", plants()));
        assert_eq!((names(&table), table.rows()), (vec!["1", "2", "3"], 41), "{first}");
    }
    let words = |i: usize| {
        format!("{},{},{}", ["red", "blue"][i % 2], ["big", "wee"][i % 3 % 2], ["yes", "no"][i % 2])
    };
    assert_eq!(read(&lines(100, words)).rows(), 100);
    assert_eq!(
        names(&read(&format!("hue,size,ripe\n{}", lines(100, words)))),
        ["hue", "size", "ripe"]
    );
    assert_eq!(read(&lines(30, |i| format!("{i},{},{}", i + 1, i + 2))).rows(), 30);
}

#[test]
fn a_first_row_that_could_be_either_is_refused_unless_told() {
    let years = format!("land,2019,2020\n{}", lines(30, |i| format!("L{i},{i}.5,3")));
    let mail =
        format!("text,spam\n{}", lines(30, |i| format!("mail {i},{}", ["ham", "spam"][i % 2])));
    for text in [years, mail, format!("oops,sand,tall\n{}", plants())] {
        assert_refused(&text, &lenient(), "row 1 may be a header or data");
        assert_eq!(
            read_with(&text, &Options { header: Some(true), ..lenient() }).unnamed_width,
            None
        );
    }
    let told = read_with("a,b\nc,d\n", &Options { header: Some(false), ..lenient() });
    assert_eq!((names(&told), told.rows()), (vec!["1", "2"], 2));
}

#[test]
fn rows_with_no_header_may_lack_the_target() {
    let mut schema = read(&plants()).schema();
    schema.fields.remove(1);
    let options = Options { schema: Some(schema), target: Some("2".into()), ..lenient() };
    for text in ["3,sand,tall\n", "3,,tall\n", "3,tall\n", "size,soil,kind\n3,sand,tall\n"] {
        let values = read_with(text, &options).columns.into_iter().map(|column| column.values);
        assert_eq!(Vec::from_iter(values), [[3.0], [1.0]], "{text}");
    }
    assert_refused("3,a,b,c\n", &options, "there must be 3");
}

#[test]
fn rows_are_numbered_as_in_a_spreadsheet() {
    let table = read("Title\n\nsize,note\n1,\"two\nlines\"\n\n,\n2,b\n  \n3,c\n,\n");
    assert_eq!((table.row_numbers, table.blank_rows), (vec![4, 7, 9], vec![6]));
    assert_eq!(read("size\n1\n\"\"\n2\n").blank_rows, [3]);
}

#[test]
fn dates_in_any_usual_form_are_days_since_1970() {
    for (forms, time) in [
        (&["2021-03-14", "2021/3/14", "14/03/2021", "3/14/21", "14.03.2021", "14.03.21"][..], 0.0),
        (&["14-Mar-21", "14 March 2021", "Mar 14, 2021", "Sunday, March 14, 2021"], 0.0),
        (&["2021-03-14 18:00", "2021-03-14T18:00:00.000Z", "3/14/2021 6:00:00 PM"], 0.75),
        (&["2021-03-14T20:00:00+02:00", "2021-03-14 18:00:00 UTC"], 0.75),
        (&["2021-03", "March 2021"], -13.0),
    ] {
        for form in forms {
            assert_eq!(
                read(&format!("day,n\n\"{form}\",1\n")).columns[0].values,
                [18700.0 + time],
                "{form}"
            );
        }
    }
    assert_eq!(format_date(18700.75, true).unwrap(), "2021-03-14 18:00:00");
    for other in ["1.2.10", "10-14", "100-200", "555-12-1234"] {
        assert!(
            read(&format!("code,n\n{other},1\n")).columns[0].field.categories().is_some(),
            "{other}"
        );
    }
}

#[test]
fn the_order_of_day_and_month_needs_evidence_or_an_option() {
    let unclear = "day\n01/02/1970\n";
    assert_refused(
        unclear,
        &lenient(),
        "row 2: column \"day\": \"01/02/1970\" may start with the day",
    );
    let told = Options { date_order: Some(DateOrder::MonthFirst), ..lenient() };
    assert_eq!(read_with(unclear, &told).columns[0].values, [1.0]);
    let shown = read("day\n01/02/1970\n13/01/1970\n");
    assert_eq!(shown.columns[0].values, [31.0, 12.0]);
    let schema = Some(Schema::from_json(&shown.schema().to_json()).unwrap());
    assert_eq!(read_with(unclear, &Options { schema, ..lenient() }).columns[0].values, [31.0]);
    assert_refused("day\n13/01/1970\n14/01/1970\n01/13/1970\n", &lenient(), "another order");
}

#[test]
fn totals_are_left_out_however_they_are_labelled() {
    let homes = lines(20, |i| format!("{},{},{}", ["flat", "house"][i % 2], 10 + i, 100 + 2 * i));
    let clean = read(&format!("kind,area,price\n{homes}"));
    for total in [
        "Total,390,2380",
        ",390,2380",
        "All,390,2380",
        ",Sum:,2380",
        "Average,19.5,119",
        "Flats total,390,",
    ] {
        let table = read(&format!("kind,area,price\n{homes}{total}\n"));
        assert_eq!(
            (table.schema(), table.rows(), &table.total_rows[..]),
            (clean.schema(), 20, &[22][..]),
            "{total}"
        );
    }
    let inside = read(&format!("kind,area,price\n{homes}All,780,4760\n{homes}"));
    assert_eq!(inside.total_rows, [22]);
    let twice = read(&format!(
        "kind,area,price\n{homes}Subtotal,390,2380\n{homes}Subtotal,390,2380\nTotal,780,4760\n"
    ));
    assert_eq!(twice.total_rows, [22, 43, 44]);
    let knees = lines(30, |i| format!("{},{}", ["partial", "total"][i % 2], 60 + i));
    assert_eq!(read(&format!("knee,age\n{knees}")).rows(), 30);
    assert_eq!(read(&format!("kind,area,price\n{homes}Total Recall,5,7\n")).rows(), 21);
}

#[test]
fn any_table_reads_the_same_against_its_own_schema() {
    #[rustfmt::skip]
    let cells = ["1", "2.5", "3,5", "007", "a", "B b", "", "?", "NA", "-", "\"\"", "sum", "2021-03-14", "1/2/20", "13/2/20"];
    let mut state = 1u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    let mut accepted = 0;
    for round in 0..3000 {
        let (separator, width) = ([",", ";", " "][below(3)], 1 + below(3));
        let usual = [(); 3].map(|()| below(cells.len()));
        let mut text = String::new();
        for _ in 0..2 + below(5) {
            let cell =
                |at: usize| cells[if below(3) == 0 { below(cells.len()) } else { usual[at] }];
            text += &(Vec::from_iter((0..width).map(cell)).join(separator) + "\n");
        }
        let options = Options { allow_missing: round % 4 > 0, ..Options::default() };
        let Ok(table) = Table::parse(text.as_bytes(), &options) else { continue };
        if table.total_rows.is_empty() {
            let (schema, header) = (Some(table.schema()), Some(table.unnamed_width.is_none()));
            let again = read_with(&text, &Options { schema, header, ..options });
            let values = |table: &Table| {
                format!("{:?}", Vec::from_iter(table.columns.iter().map(|column| &column.values)))
            };
            assert_eq!(values(&again), values(&table), "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 500, "{accepted}");
}

#[test]
fn only_a_target_takes_padded_numbers_for_labels() {
    let table = read("hour,agent\n01,007\n02,010\n");
    assert_eq!(table.columns[0].field.kind, Kind::Numbers { gap: None });
    assert_eq!(table.columns[1].field.categories().unwrap(), ["007", "010"]);
}
