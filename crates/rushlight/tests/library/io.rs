use std::fs;

use rushlight::ErrorKind;
use rushlight::io::{self, TensorFile};
use rushlight::prelude::*;

fn safetensors(dtype: &str, data: &[u8]) -> Vec<u8> {
    let fields = format!(r#""dtype":"{dtype}","shape":[2],"data_offsets":[0,{}]"#, data.len());
    let header = format!(r#"{{"x":{{{fields}}}}}"#);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

#[test]
fn any_view_of_any_dtype_saves_as_its_packed_copy() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("a.safetensors");
    let view = Tensor::arange(6)?.reshape([2, 3])?.transpose(0, 1)?;
    let mut tensors = vec![("scalar", Tensor::new(4.0f32)), ("empty", Tensor::zeros([0, 2])?)];
    for dtype in DType::ALL {
        tensors.push((dtype.name(), view.to(*dtype)?));
    }
    io::save_with_metadata(&path, tensors.clone(), [("epoch", "3")])?;

    let loaded = io::load(&path)?;
    assert_eq!(loaded["f32"].to_vec::<f32>()?, [0., 3., 1., 4., 2., 5.]);
    for (name, tensor) in &tensors {
        let found = &loaded[*name];
        assert_eq!((found.dtype(), found.shape()), (tensor.dtype(), tensor.shape()));
        assert_eq!(found.to_bytes()?, tensor.to_bytes()?);
    }

    // An open file outlives its replacement.
    let file = TensorFile::open(&path)?;
    io::save(&path, &loaded)?;
    assert_eq!((file.format(), file.value("epoch").unwrap().as_str()), ("safetensors", Some("3")));
    assert_eq!(file.load("scalar")?.item::<f32>()?, 4.0);
    Ok(())
}

#[test]
fn errors_name_the_file_the_cause_and_the_callers_line() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("cut.safetensors");
    assert_eq!(io::load(&path).unwrap_err().kind(), ErrorKind::Io);

    io::save(&path, [("model.w", Tensor::ones(4)?), ("model.b", Tensor::ones(1)?)])?;
    let file = TensorFile::open(&path)?;
    assert!(
        file.load("w").unwrap_err().message().ends_with("no tensor \"w\", but has \"model.w\"")
    );
    assert!(io::load_tensor(&path).unwrap_err().message().ends_with("it holds 2"));
    drop(file);

    let bytes = fs::read(&path)?;
    fs::write(&path, &bytes[..bytes.len() - 1])?;
    let (error, line) = (io::load(&path).unwrap_err(), line!());
    assert_eq!(error.kind(), ErrorKind::Format);
    for part in ["cut.safetensors: tensor \"model.w\": truncated", &format!("io.rs:{line}")] {
        assert!(error.to_string().contains(part), "{error}");
    }
    Ok(())
}

#[test]
fn a_failed_save_or_conversion_leaves_the_old_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (source, path) = (folder.path().join("source"), folder.path().join("kept"));
    fs::write(&path, "old")?;
    fs::write(&source, safetensors("C64", &[0; 16]))?;
    assert!(io::save(&path, [("a", Tensor::ones(1)?), ("a", Tensor::ones(1)?)]).is_err());
    assert!(io::convert(&source, &path).unwrap_err().message().contains("c64"));
    assert_eq!(io::load(&source).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!((fs::read(&path)?, fs::read_dir(&folder)?.count()), (b"old".into(), 2));
    Ok(())
}

#[cfg(feature = "gguf")]
#[test]
fn conversion_keeps_element_types_and_decodes_blocks() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("weights");
    fs::write(&path, safetensors("I8", &[0xff, 5]))?;
    io::convert(&path, &path)?;
    let stored = TensorFile::open(&path)?.get("x")?;
    assert_eq!((stored.stored_type(), stored.dtype()), ("i8", Some(DType::I32)));
    assert_eq!((stored.to_bytes()?, stored.load()?.to_vec::<i32>()?), (vec![0xff, 5], vec![-1, 5]));

    // GGUF with the u32 `k`, and the Q8_0 tensor `q` of 32 sixes scaled by a half.
    let (int, long) = (|x: u32| x.to_le_bytes().to_vec(), |x: u64| x.to_le_bytes().to_vec());
    let key = [long(1), b"k".into(), int(4), int(300)].concat();
    let tensor = [long(1), b"q".into(), int(1), long(32), int(8), long(0)].concat();
    let mut gguf = [b"GGUF".into(), int(3), long(1), long(1), key, tensor].concat();
    gguf.resize(96, 0);
    gguf.extend([0, 0x38].iter().chain(&[6; 32]));
    let file = TensorFile::from_bytes(gguf.clone())?;
    let k = file.value("k").unwrap();
    assert_eq!((k.as_int(), k.as_int::<u8>(), k.as_f64()), (Some(300usize), None, Some(300.)));
    assert!(file.get("q")?.is_quantized());

    fs::write(folder.path().join("q.gguf"), gguf)?;
    io::convert(folder.path().join("q.gguf"), &path)?;
    let file = TensorFile::open(&path)?;
    assert_eq!(
        (file.get("q")?.stored_type(), file.value("k").unwrap().as_str()),
        ("f32", Some("300"))
    );
    assert_eq!(file.load("q")?.to_vec::<f32>()?, [3.; 32]);
    Ok(())
}

#[cfg(feature = "numpy")]
#[test]
fn npy_round_trips() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("x.npy");
    io::save_npy(&path, &Tensor::arange(6)?.reshape([2, 3])?.transpose(0, 1)?)?;
    let loaded = io::load_tensor(&path)?;
    assert_eq!((loaded.shape(), loaded.to_vec::<i64>()?), (&[3, 2][..], vec![0, 3, 1, 4, 2, 5]));
    Ok(())
}

#[cfg(feature = "csv")]
#[test]
fn new_rows_give_the_features_that_training_saw() -> Result<()> {
    use rushlight::io::{CsvOptions, Schema, Table};

    let read = |text: &str, options| Table::from_csv_bytes(text.as_bytes(), options);
    let mut table = read("size,Colour,y\n1,red,0\n2,blue,1\n", CsvOptions::default())?;
    assert_eq!(table.remove("Y")?.to_tensor()?.dtype(), DType::F32);
    table.sort_columns();
    assert_eq!(table.to_tensor()?.to_vec::<f32>()?, [0., 1., 1., 1., 0., 2.]);

    let options = CsvOptions::default().schema(&Schema::from_json(&table.schema().to_json())?);
    assert_eq!(
        read("SIZE;colour\n2,5;Red\n", options)?.to_tensor()?.to_vec::<f32>()?,
        [0., 1., 2.5]
    );

    let names: String = (0..5000).map(|i| format!("person {i}\n")).collect();
    let error = read(&format!("name\n{names}"), CsvOptions::default())?.to_tensor().unwrap_err();
    assert!(error.message().contains("\"name\" has 5000 different texts"));
    Ok(())
}
