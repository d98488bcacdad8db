use std::fs;
use std::io::Write;
use std::path::Path;

use rushlight_formats::{AtomicFile, Error, write_atomically};

fn save(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    write_atomically(path, |out| Ok(out.write_all(bytes)?))
}

fn files_in(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    save(&path, b"old").unwrap();
    let failed = write_atomically(&path, |out| {
        out.write_all(&[0; 100_000])?;
        Err(Error::new("the device was lost"))
    });
    assert_eq!(failed.unwrap_err().to_string(), "the device was lost");
    assert_eq!((fs::read(&path).unwrap(), files_in(folder.path())), (b"old".into(), 1));

    let nowhere = folder.path().join("missing").join("model");
    assert!(save(&nowhere, b"").unwrap_err().to_string().starts_with(nowhere.to_str().unwrap()));
    assert!(save(folder.path(), b"").is_err());
}

#[test]
fn saves_side_by_side_do_not_mix() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    let mut slow = AtomicFile::create(&path).unwrap();
    slow.write_all(b"slow").unwrap();
    save(&path, b"quick one").unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"quick one");
    slow.commit().unwrap();
    assert_eq!((fs::read(&path).unwrap(), files_in(folder.path())), (b"slow".into(), 1));
}

#[cfg(unix)]
#[test]
fn a_killed_save_leaves_the_old_file_and_the_next_one_tidies_up() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    // This test runs again in a child, which stops in the middle of a save.
    const TARGET: &str = "RUSHLIGHT_TEST_SAVE_TO";
    if let Some(path) = std::env::var_os(TARGET) {
        let mut file = AtomicFile::create(path.as_ref()).unwrap();
        file.write_all(&[0; 100_000]).unwrap();
        eprintln!("half way");
        std::io::stdin().lines().next();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    save(&path, b"old").unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["a_killed_save", "--nocapture"])
        .env(TARGET, &path)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let said = BufReader::new(child.stderr.take().unwrap()).lines().next();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(said.unwrap().unwrap(), "half way");
    assert_eq!((fs::read(&path).unwrap(), files_in(folder.path())), (b"old".into(), 2));
    save(&path, b"new").unwrap();
    assert_eq!((fs::read(&path).unwrap(), files_in(folder.path())), (b"new".into(), 1));
}

#[cfg(unix)]
#[test]
fn links_and_permissions_survive() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let (real, link) = (folder.path().join("real"), folder.path().join("link"));
    save(&real, b"old").unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, &link).unwrap();
    save(&link, b"new").unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read(&real).unwrap(), b"new");
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);

    fs::set_permissions(&real, fs::Permissions::from_mode(0o440)).unwrap();
    assert!(save(&real, b"newer").unwrap_err().to_string().contains("read-only"));
    assert_eq!((fs::read(&real).unwrap(), files_in(folder.path())), (b"new".into(), 2));
}

#[cfg(unix)]
#[test]
fn a_link_to_a_file_that_is_not_there_yet_is_followed() {
    use std::os::unix::fs::symlink;

    let folder = tempfile::tempdir().unwrap();
    let [link, disk, circle] = ["link", "disk", "circle"].map(|name| folder.path().join(name));
    fs::create_dir(&disk).unwrap();
    symlink("disk/model", &link).unwrap();
    save(&link, b"new").unwrap();
    assert!(link.is_symlink());
    assert_eq!((fs::read(disk.join("model")).unwrap(), files_in(&disk)), (b"new".into(), 1));

    symlink("circle", &circle).unwrap();
    assert!(save(&circle, b"new").unwrap_err().to_string().contains("loop"));
    assert!(circle.is_symlink());
}
