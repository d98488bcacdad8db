//! Compiled kernels, kept between runs. Processes share it without locks: a file gets its name
//! only when it is whole, and carries a checksum in case of damage. It is safe to delete, and
//! any fault in it only costs a compilation.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};

use rushlight_formats::AtomicFile;
use rushlight_kernel::Result;
use rushlight_system::cache_folder;

pub struct DiskCache(PathBuf);

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl DiskCache {
    pub fn for_user() -> Option<Self> {
        Some(Self(cache_folder()?.join("cuda")))
    }

    pub fn get_or_make(
        &self,
        key: &impl Hash,
        make: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let path = self.0.join(format!("{:016x}{:016x}.v1", hash((0, key)), hash((1, key))));
        if let Ok(file) = fs::read(&path)
            && let Some((contents, checksum)) = file.split_last_chunk()
            && hash(contents).to_le_bytes() == *checksum
        {
            return Ok(contents.to_vec());
        }
        let contents = make()?;
        _ = self.save(&contents, &path);
        Ok(contents)
    }

    fn save(&self, contents: &[u8], path: &Path) -> rushlight_formats::Result<()> {
        fs::create_dir_all(&self.0)?;
        let mut file = AtomicFile::create(path)?;
        file.write_all(contents)?;
        file.write_all(&hash(contents).to_le_bytes())?;
        file.commit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(name: &str) -> PathBuf {
        std::env::temp_dir().join(format!("rushlight-cache-{name}-{}", std::process::id()))
    }

    #[test]
    fn racing_writers_leave_one_whole_file_and_a_damaged_one_is_made_again() {
        let cache = DiskCache(folder("race"));
        let contents = vec![7; 100_000];
        let get = |made: &[u8]| cache.get_or_make(&"key", || Ok(made.to_vec())).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                _ = scope.spawn(|| assert!(get(&contents) == contents));
            }
        });
        assert!(get(b"not asked for") == contents);

        let files: Vec<_> =
            cache.0.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        assert_eq!(files.len(), 1);
        fs::write(&files[0], &contents[..5000]).unwrap();
        assert_eq!((get(b"again"), get(b"not asked for")), (b"again".into(), b"again".into()));
        fs::remove_dir_all(&cache.0).unwrap();
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_no_error() {
        let file = folder("file");
        fs::write(&file, "").unwrap();
        assert_eq!(DiskCache(file.join("cuda")).get_or_make(&1, || Ok(vec![1])), Ok(vec![1]));
        fs::remove_file(file).unwrap();
    }
}
