//! The run's folder, which only rank 0 writes. Files that are in the way stay until there is
//! something to save, so a run that is refused or fails at once moves nothing.

use std::cell::{Cell, OnceCell};
use std::fs;
use std::path::Path;

use rushlight::distributed::World;
use rushlight::io::{self, Checkpoint};
use rushlight::prelude::*;
use serde_json::json;

use super::lock::FolderLock;
use super::{Arguments, Record, plot};
use crate::earlier::Overwrite;
use crate::output::Output;
use crate::ranks::{decide, on_first_rank};
use crate::refuse;
use crate::trained::{MODEL_FILE, Model};

const CHECKPOINT_FILE: &str = "checkpoint.safetensors";
const PLOT_FILE: &str = "loss.svg";
const BEST_PART: &str = "best";
/// The checkpoint's note that holds a [`Record`]. A new form takes a new name.
const RECORD_NOTE: &str = "run.2";
/// Its checkpoint has no best weights, and its record lacks only what is optional.
const FIRST_RECORD_NOTE: &str = "run.1";

pub struct Folder<'a> {
    path: &'a Path,
    world: &'a World,
    overwrite: Overwrite,
    output: Output,
    /// `None` within on the other ranks.
    lock: OnceCell<Option<FolderLock>>,
    /// The name of the note of the checkpoint that is being resumed.
    resumed: Option<&'static str>,
    are_names_free: Cell<bool>,
}

impl<'a> Folder<'a> {
    /// With the record of its checkpoint, if there is one to resume.
    pub fn open(
        world: &'a World,
        arguments: &'a Arguments,
        output: Output,
    ) -> Result<(Self, Option<Record>)> {
        let mut folder = Self {
            path: &arguments.out,
            world,
            overwrite: arguments.overwrite,
            output,
            lock: OnceCell::new(),
            resumed: None,
            are_names_free: Cell::new(false),
        };
        // A folder that is not there yet is made only once the data is accepted.
        if !decide(world, folder.path.exists())? {
            return Ok((folder, None));
        }
        folder.lock()?;
        if arguments.resume
            && let Some((note, earlier)) = folder.record()?
        {
            folder.resumed = Some(note);
            return Ok((folder, Some(earlier)));
        }
        Ok((folder, None))
    }

    fn lock(&self) -> Result<()> {
        if self.lock.get().is_none() {
            let lock = on_first_rank(self.world, || FolderLock::take(self.path, self.output))?;
            _ = self.lock.set(lock);
        }
        Ok(())
    }

    fn record(&self) -> Result<Option<(&'static str, Record)>> {
        let path = self.path.join(CHECKPOINT_FILE);
        let Some(notes) = Checkpoint::read_notes(&path)? else { return Ok(None) };
        let read = |name| Some((name, serde_json::from_str(notes.get(name)?).ok()?));
        match read(RECORD_NOTE).or_else(|| read(FIRST_RECORD_NOTE)) {
            Some(record) => Ok(Some(record)),
            None => refuse!("{} is not from this or an earlier `rushlight train`", path.display()),
        }
    }

    /// Takes the folder for this run, and loads its checkpoint if it is being resumed. Returns
    /// whether that had the `best` weights too.
    pub fn restore(&self, checkpoint: &Checkpoint, best: &Model) -> Result<bool> {
        self.lock()?;
        let path = self.path.join(CHECKPOINT_FILE);
        match self.resumed {
            Some(RECORD_NOTE) => checkpoint.clone().with(BEST_PART, best).load(path).map(|()| true),
            Some(_) => checkpoint.load(path).map(|()| false),
            None => Ok(false),
        }
    }

    pub fn save(&self, checkpoint: &Checkpoint, best: &Model, record: &Record) -> Result<()> {
        self.free_names(record)?;
        let noted = checkpoint.clone().note(RECORD_NOTE, json!(record).to_string());
        noted.with(BEST_PART, best).save(self.path.join(CHECKPOINT_FILE))
    }

    /// Writes the model and the plot.
    pub fn publish(&self, model: &Model, record: &Record) -> Result<()> {
        self.free_names(record)?;
        if self.world.rank() > 0 {
            return Ok(());
        }
        model.save_in(self.path)?;
        let svg = plot::losses(&record.description.target, &record.history);
        io::write_atomically(self.path.join(PLOT_FILE), |out| Ok(out.write_all(svg.as_bytes())?))
    }

    pub fn saved(&self) -> String {
        let [model, plot] = [MODEL_FILE, PLOT_FILE].map(|name| self.path.join(name));
        format!("Saved {} and {}", model.display(), plot.display())
    }

    fn free_names(&self, record: &Record) -> Result<()> {
        if self.are_names_free.replace(true) {
            return Ok(());
        }
        let clear = || self.overwrite.free_names(self.path, &self.not_ours(record), self.output);
        on_first_rank(self.world, clear).map(drop)
    }

    /// The names under which a file would not be this run's own.
    fn not_ours(&self, record: &Record) -> Vec<&'static str> {
        if self.resumed.is_none() {
            // The checkpoint goes first, so that it is never found without its model.
            return vec![CHECKPOINT_FILE, MODEL_FILE, PLOT_FILE];
        }
        let mut names = Vec::new();
        if !Model::describe(self.path).is_ok_and(|found| found == record.description) {
            names.push(MODEL_FILE);
        }
        if !fs::read_to_string(self.path.join(PLOT_FILE)).is_ok_and(|svg| svg.contains(plot::TITLE))
        {
            names.push(PLOT_FILE);
        }
        names
    }
}
