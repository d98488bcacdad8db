//! Downloads, from a stand-in for the hub on this machine.

mod server;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rushlight::prelude::*;
use server::{Fault, Hub, WEIGHTS};

use super::generate::desk_with_model;
use super::*;

const PROMPT: &str = "--prompt ab --max-tokens 12";
const REPOSITORY: &str = "home/hub/models--owner--model";
const IMPATIENT: [(&str, &str); 2] =
    [("HF_HUB_ETAG_TIMEOUT", "2"), ("HF_HUB_DOWNLOAD_TIMEOUT", "2")];

/// A desk whose folder `model` is on a hub, and whose folder `home` is `HF_HOME`.
struct Client {
    desk: Desk,
    hub: Hub,
}

impl Client {
    fn new() -> Self {
        let (desk, _) = desk_with_model();
        Self { hub: Hub::serve(desk.0.path().join("model")), desk }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.desk.0.path().join(name)
    }

    fn generate(
        &self,
        name: &str,
        variables: &[(&str, &str)],
    ) -> std::result::Result<String, String> {
        let mut command = self.desk.command(&format!("generate {name} {PROMPT}"));
        for (variable, _) in std::env::vars_os() {
            let text = variable.to_string_lossy();
            if ["HF_", "HUGGING", "TRANSFORMERS_"].iter().any(|start| text.starts_with(start)) {
                command.env_remove(variable);
            }
        }
        command.envs([("HF_ENDPOINT", &*self.hub.endpoint), ("HF_HOME", "home")]);
        command.env("NO_PROXY", "127.0.0.1").envs(variables.iter().copied());
        let output = command.output().unwrap();
        match output.status.code() {
            Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
            Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
            _ => panic!("{output:?}"),
        }
    }

    /// What the folder itself generates.
    fn expected(&self) -> String {
        self.generate("./model", &[]).unwrap()
    }

    #[track_caller]
    fn gets_the_model(&self, variables: &[(&str, &str)]) {
        assert_eq!(self.generate("owner/model", variables), Ok(self.expected()));
    }

    #[track_caller]
    fn fails(&self, name: &str, variables: &[(&str, &str)], cause: &str) {
        let message = self.generate(name, variables).unwrap_err();
        assert!(message.contains(cause), "expected {cause:?} in: {message}");
    }

    fn cached_weights(&self) -> PathBuf {
        self.path(&format!("{REPOSITORY}/snapshots/{}/{WEIGHTS}", "a".repeat(40)))
    }

    fn size(&self) -> usize {
        self.desk.read(&format!("model/{WEIGHTS}")).len()
    }
}

#[test]
fn the_cache_is_laid_out_as_pythons_and_then_one_request_is_enough() {
    let client = Client::new();
    client.gets_the_model(&[]);
    assert_eq!(client.desk.read(&format!("{REPOSITORY}/refs/main")), [b'a'; 40]);
    assert_eq!(client.desk.list(REPOSITORY), [".no_exist", "blobs", "refs", "snapshots"]);
    #[cfg(unix)]
    {
        let link = fs::read_link(client.cached_weights()).unwrap();
        assert!(link.starts_with("../../blobs") && link.file_name().unwrap().len() == 64);
    }
    client.hub.script(|_, _| Fault::None);
    client.gets_the_model(&[]);
    assert_eq!(client.hub.log().len(), 1);

    // A blob that has been deleted leaves its link dangling.
    fs::remove_file(client.cached_weights().canonicalize().unwrap()).unwrap();
    client.gets_the_model(&[("HF_HUB_DISABLE_SYMLINKS", "1")]);
    assert!(client.cached_weights().is_file() && !client.cached_weights().is_symlink());
}

#[test]
fn old_names_and_revisions_are_followed_and_wrong_ones_are_named() {
    let client = Client::new();
    fs::rename(client.path("model"), client.path("served")).unwrap();
    let client = Client { hub: Hub::serve(client.path("served")), ..client };
    let expected = client.generate("./served", &[]);
    for name in ["model", "owner/model@refs/pr/1", &format!("owner/model@{}", "a".repeat(40))] {
        assert_eq!(client.generate(name, &[]), expected, "{name}");
    }
    client.fails("owner/model@v2", &[], "no revision \"v2\"");
    client.fails("owner/other", &[], "there is no such model");
    client.hub.script(|_, _| Fault::Status(401, ""));
    client.fails("owner/secret", &[], "needs an HF_TOKEN");
    client.hub.script(|_, _| Fault::Status(200, "x-repo-commit: ..\r\netag: ../../x\r\n"));
    client.fails("owner/odd", &[], "not a hub's");
}

#[test]
fn a_branch_that_moves_is_followed_and_a_failed_update_keeps_the_old_model() {
    let client = Client::new();
    let old = client.generate("owner/model", &[]).unwrap();
    let path = client.path(&format!("model/{WEIGHTS}"));
    let negated = rushlight::io::load(&path).unwrap().into_iter().map(|(name, weight)| {
        let sign = if name == "lm_head.weight" { -1.0 } else { 1.0 };
        (name, weight * sign)
    });
    rushlight::io::save(&path, negated.collect::<Vec<(String, Tensor)>>()).unwrap();
    assert_ne!(client.expected(), old);
    client.hub.move_to(&"b".repeat(40));

    client.hub.store_answers(&[Fault::Status(403, "")]);
    client.fails("owner/model", &[], "cannot download model.safetensors");
    assert_eq!(client.generate("owner/model", &[("HF_HUB_OFFLINE", "1")]), Ok(old));
    client.hub.script(|_, _| Fault::None);
    client.gets_the_model(&[]);
    client.gets_the_model(&[("HF_HUB_OFFLINE", "1")]);
}

#[test]
fn the_cache_serves_while_the_hub_is_down_or_limiting() {
    let client = Client::new();
    client.gets_the_model(&[]);
    // Python's `snapshot_download` does not note which files are absent.
    fs::remove_dir_all(client.path(&format!("{REPOSITORY}/.no_exist"))).unwrap();
    for (fault, most_requests) in [
        (Fault::NeverAnswers, 1),
        (Fault::Status(429, "retry-after: 200\r\n"), 2),
        (Fault::Status(429, "retry-after: 0\r\n"), 3),
        (Fault::Status(503, ""), 2),
        (Fault::Status(401, ""), 2),
    ] {
        client.hub.script(move |_, _| fault);
        client.gets_the_model(&IMPATIENT);
        assert!(client.hub.log().len() <= most_requests, "{:?}", client.hub.log());
    }
}

#[test]
fn an_offline_client_asks_nothing() {
    let client = Client::new();
    for variable in ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"] {
        let cause = format!("not in the cache, and {variable} is set");
        client.fails("owner/model", &[(variable, "1")], &cause);
    }
    assert!(client.hub.log().is_empty());
    client.gets_the_model(&[]);
    client.hub.script(|_, _| Fault::None);
    client.gets_the_model(&[("TRANSFORMERS_OFFLINE", "true")]);
    assert!(client.hub.log().is_empty());
}

#[test]
fn a_hub_that_limits_is_waited_for_as_long_as_it_says() {
    for headers in ["retry-after: 1\r\n", "ratelimit: \"resolvers\";r=0;t=1\r\n"] {
        let client = Client::new();
        let first = std::sync::OnceLock::new();
        client.hub.script(move |_, _| match first.get_or_init(Instant::now).elapsed().as_secs() {
            0 => Fault::Status(429, headers),
            _ => Fault::None,
        });
        client.gets_the_model(&[]);
        assert!(client.hub.log()[2].is_get, "the second request came too soon");
    }
    let client = Client::new();
    client.hub.script(|_, _| Fault::Status(429, "retry-after: 3600\r\n"));
    client.fails("owner/model", &[], "429 Too Many Requests; try again in 3600 s");
    client.hub.script(|_, _| Fault::Status(503, "retry-after: 0\r\n"));
    client.fails("owner/model", &[], "503");
    assert_eq!(client.hub.log().len(), 6);
}

#[test]
fn a_download_that_breaks_goes_on_from_where_it_got_to() {
    let client = Client::new();
    client.hub.store_answers(&[
        Fault::CutOff,
        Fault::Stalls,
        Fault::EndsCleanly,
        Fault::Status(403, ""),
    ]);
    client.fails("owner/model", &IMPATIENT, "cannot download model.safetensors");
    assert!(!client.cached_weights().exists());
    let (starts, size) = (client.hub.starts(), client.size());
    assert_eq!(starts, [0, size / 2, size * 3 / 4, size * 7 / 8]);

    client.hub.store_answers(&[Fault::None]);
    client.gets_the_model(&[]);
    assert_eq!(client.hub.starts(), starts[3..]);
}

#[test]
fn a_download_starts_again_if_the_range_is_ignored_or_the_bytes_are_wrong() {
    let client = Client::new();
    client.hub.store_answers(&[Fault::CutOff, Fault::IgnoresRange]);
    client.gets_the_model(&[]);

    let client = Client::new();
    client.hub.store_answers(&[Fault::Damaged]);
    client.fails("owner/model", &[], "does not have the SHA-256");
    assert!(!client.cached_weights().exists());
    client.hub.store_answers(&[Fault::EndsCleanly, Fault::Damaged, Fault::None]);
    client.gets_the_model(&[]);
    assert_eq!(client.hub.starts(), [0, 0, 0]);
}

#[test]
fn two_processes_share_one_download() {
    let client = Client::new();
    // The store holds its answer until both have asked for the weights.
    let both_asked = Arc::new(AtomicBool::new(false));
    let gate = both_asked.clone();
    client.hub.script(move |request, _| {
        while request.to_store && !gate.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_millis(10));
        }
        Fault::None
    });
    thread::scope(|scope| {
        let runs = [(); 2].map(|()| scope.spawn(|| client.gets_the_model(&[])));
        let asked =
            || client.hub.log().iter().filter(|r| !r.is_get && r.path.ends_with(WEIGHTS)).count();
        while asked() < 2 && !runs.iter().any(|run| run.is_finished()) {
            thread::sleep(Duration::from_millis(10));
        }
        both_asked.store(true, Ordering::Relaxed);
    });
    assert_eq!(client.hub.starts(), [0]);
}

#[test]
fn the_token_goes_to_the_hub_and_nowhere_else() {
    for (variables, expected) in [
        (&[][..], Some("Bearer saved")),
        (&[("HF_TOKEN", "given")], Some("Bearer given")),
        (&[("HF_TOKEN", "given"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")], None),
    ] {
        let client = Client::new();
        fs::create_dir(client.path("home")).unwrap();
        client.desk.write("home/token", "saved\r\n");
        client.gets_the_model(variables);
        assert_eq!(client.hub.starts(), [0]);
        for request in client.hub.log() {
            let expected = if request.to_store { None } else { expected };
            assert_eq!(request.authorization.as_deref(), expected, "{request:?}");
        }
    }
}
