//! Samplers, padding, images, tables and logs.

use std::fs;

use rushlight::data::table::{self, Preparation, PrepareOptions, Task};
use rushlight::data::{LengthGroupedSampler, Sampler, image};
use rushlight::io::{CsvOptions, Schema, SummaryWriter, Table};
use rushlight::prelude::*;

use super::support::{close, file, recorded, refuses_version_9, wave};

struct Backwards;

impl Sampler for Backwards {
    fn order(&self, len: usize, _batch_size: usize, _seed: u64) -> Result<Vec<usize>> {
        Ok((0..len).rev().collect())
    }
}

#[test]
fn samplers_and_padding() -> Result<()> {
    let lines = |count| data::from_fn(count, |index| Tensor::full([index + 1], 7.0));
    let joined = lines(1).chain(lines(2)).padded_with_masks([-1]);
    let loader = DataLoader::new(joined, 2).sampler(Backwards, 0);
    let (batch, padding) = loader.iter().next().unwrap()?;
    close(&batch, &[7.0, 7.0, 7.0, -1.0]);
    close(&padding, &[0.0, 0.0, 0.0, 1.0]);

    let all = data::concat([lines(2), lines(2)]).padded_with([0]);
    for batch in &DataLoader::new(all, 2).sampler(LengthGroupedSampler::new([1, 2, 1, 2]), 0) {
        close(&batch?.min()?, &[7.0]);
    }
    let (padded, _) = data::pad_batch(vec![tensor![1], tensor![2, 3]], [9])?;
    close(&padded, &[1.0, 9.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn images() -> Result<()> {
    let folder = image::Folder::open(file("data/pictures"))?.bytes(true);
    assert_eq!(folder.classes(), ["dark", "light"]);
    let photo = image::to_float(&image::read_bytes(&folder.samples()[0].0)?)?;
    recorded("grey", &image::rgb_to_grayscale(&photo)?.mean(-1)?);
    close(&image::rotate(&photo, 180.0)?, &photo.flip([1, 2])?.to_vec()?);
    close(&image::adjust_brightness(&photo, 0.5)?, &(&photo / 2).to_vec()?);

    let jitter = image::ColorJitterOptions::default().brightness(0.2).hue(0.1);
    let changed = image::color_jitter(&image::random_resized_crop(&photo, [4, 4])?, jitter)?;
    let changed = image::random_erasing(&image::random_rotation(&changed, 10.0)?)?;
    let batch = Tensor::stack(&[changed.clone(), image::random_vertical_flip(&changed)?], 0)?;
    for mix in [image::mixup, image::cutmix] {
        let (_, labels) = mix(&batch, &tensor![0, 2], 3, 1.0)?;
        close(&labels.sum(1)?, &[1.0, 1.0]);
    }

    let out = tempfile::tempdir()?;
    image::save(&image::make_grid(&batch)?, out.path().join("grid.png"))?;
    assert_eq!(image::read(&image::files(&out)?[0])?.shape(), [3, 8, 14]);
    Ok(())
}

const NEW_ROWS: &[u8] = b"sold,area,kind\n2021-06-01,?,barn\n2020-02-11,80,flat\n";

#[test]
fn a_preparation_treats_new_rows_as_it_did() -> Result<()> {
    let json = fs::read_to_string(file("preparation.json"))?;
    let preparation = Preparation::from_json(&json)?;
    assert_eq!((preparation.target(), preparation.classes()), ("price", None));
    let rows = Table::from_csv_bytes(NEW_ROWS, preparation.csv_options(CsvOptions::default()))?;
    let inputs = DataLoader::new(preparation.inputs(rows)?, 2).iter().next().unwrap()?;
    recorded("features", &preparation.features()?.forward(&inputs)?);
    refuses_version_9(Preparation::from_json(&json.replace("\"version\":1", "\"version\":9")));
    Ok(())
}

#[test]
fn a_schema_with_dates() -> Result<()> {
    let json = fs::read_to_string(file("schema.json"))?;
    let schema = Schema::from_json(&json)?;
    let options = CsvOptions::default().schema(&schema).allow_missing(true);
    let table = Table::from_csv_bytes(b"sold,area,kind,price\n1970-01-03,80,flat,5\n", options)?;
    close(&table.to_tensor()?, &[2.0, 80.0, 1.0, 0.0, 5.0]);
    refuses_version_9(Schema::from_json(&json.replace("\"version\":2", "\"version\":9")));
    Ok(())
}

#[test]
fn a_table_is_prepared() -> Result<()> {
    let options = CsvOptions::default().allow_missing(true).header(true).target("kind");
    let homes = Table::read_csv_with(file("data/homes.csv"), options)?;
    let options = PrepareOptions::default().task(Task::Classify).test_share(0.25).seed(1);
    let prepared = table::prepare(homes, options)?;
    assert_eq!((prepared.train.len(), prepared.test.len()), (18, 6));
    assert_eq!(prepared.preparation.classes().unwrap(), ["flat", "house"]);
    Ok(())
}

#[test]
fn a_log_for_tensorboard() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let log = SummaryWriter::new(&folder)?;
    log.add_scalar("first loss", 0.5, 0)?;
    log.add_histogram("all weights", &wave(&[9])?, 0)?;
    log.add_image("one sample", &wave(&[3, 2, 2])?.abs(), 0)?;
    let written = fs::read(fs::read_dir(&folder)?.next().unwrap()?.path())?;
    let written = String::from_utf8_lossy(&written);
    assert!(["first loss", "all weights", "one sample"].iter().all(|tag| written.contains(tag)));
    SummaryWriter::resume(&folder, 1)?.add_scalar("first loss", 0.25, 1)
}
