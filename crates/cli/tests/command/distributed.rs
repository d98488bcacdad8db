//! `train` under a launcher.

use crate::Desk;

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_will_not_be_one_of_several() {
    let desk = Desk::new();
    desk.write("iris.csv", crate::iris(crate::SPECIES));
    let train = |variables: &str| {
        let variables = variables.split(' ').map(|pair| pair.split_once('=').unwrap());
        desk.command("train iris.csv --epochs 1").envs(variables).output().unwrap()
    };
    for several in [
        "OMPI_COMM_WORLD_SIZE=2",
        "PMIX_RANK=0",
        "PMI_RANK=1",
        "WORLD_SIZE=2 RANK=0",
        "WORLD_SIZE=8 SLURM_STEP_NUM_TASKS=1",
        "SLURM_PROCID=3",
    ] {
        let output = train(several);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains("without the `mpi` feature"), "{several}: {message}");
        assert!(message.contains(several.split('=').next().unwrap()), "{several}: {message}");
        assert_eq!(output.status.code(), Some(1));
    }
    assert_eq!(desk.list("."), ["iris.csv"]);
    for alone in ["WORLD_SIZE=1 RANK=0", "SLURM_PROCID=0", "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0"] {
        assert!(train(alone).status.success(), "{alone}");
    }
}

#[cfg(feature = "mpi")]
mod launched {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use rushlight::nn::StateDict;

    use super::Desk;
    use crate::{SPECIES, iris};

    /// The last batch has one row, so most ranks get none.
    const TRAIN: &str = "train iris.csv --batch-size 17 --json";

    fn launch(desk: &Desk, ranks: usize, flags: &str) -> Command {
        let (inner, mut command) =
            (desk.command(&format!("{TRAIN} {flags}")), Command::new("mpirun"));
        command.args(["--allow-run-as-root", "--oversubscribe", "-n", &ranks.to_string()]);
        command.arg(inner.get_program()).args(inner.get_args()).current_dir(&desk.0);
        command
    }

    #[track_caller]
    fn assert_same_weights(desk: &Desk) {
        let open = |run: &str| StateDict::open(desk.0.path().join(run).join("model.safetensors"));
        let (found, expected) = (open("run").unwrap(), open("alone").unwrap());
        for name in expected.names() {
            let gap = (found.get(name).unwrap() - expected.get(name).unwrap()).abs().max().unwrap();
            assert!(gap.item::<f32>().unwrap() < 1e-4, "{name} is off by {gap}");
        }
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn any_ranks_and_sharding_train_as_one_process() {
        let desk = Desk::new();
        desk.write("iris.csv", iris(SPECIES));
        let expected = &desk.json("train iris.csv --batch-size 17 --epochs 1 --out alone")[0];
        for ranks in 2..=4 {
            for shard in ["none", "optimizer", "gradients"] {
                let output = launch(&desk, ranks, &format!("--epochs 1 --shard {shard}")).output();
                // A second rank's line would make this invalid.
                let found: serde_json::Value =
                    serde_json::from_slice(&output.unwrap().stdout).unwrap();
                for key in ["loss", "test_loss", "test_accuracy"] {
                    assert!(
                        (found[key].as_f64().unwrap() - expected[key].as_f64().unwrap()).abs()
                            < 1e-4
                    );
                }
                assert_same_weights(&desk);
            }
        }
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn ranks_regress_a_table_with_gaps_as_one_process() {
        let desk = Desk::new();
        desk.write("iris.csv", iris(SPECIES).replace(",3.2,", ",?,"));
        let flags = "--target petal_width --epochs 3";
        desk.run(&format!("{TRAIN} {flags} --out alone"));
        let output = launch(&desk, 3, &format!("{flags} --shard gradients")).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr).matches("filled in").count(), 1);
        assert_same_weights(&desk);
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn ranks_that_are_told_no_size_still_join_and_torchruns_are_refused() {
        let desk = Desk::new();
        desk.write("iris.csv", iris(SPECIES));
        let mut job = Command::new("mpirun");
        job.args(["--allow-run-as-root", "--oversubscribe", "-n", "2"]).current_dir(&desk.0);
        job.args(["env", "-u", "OMPI_COMM_WORLD_SIZE", "-u", "OMPI_COMM_WORLD_RANK"]);
        let inner = desk.command(&format!("{TRAIN} --epochs 1"));
        let output = job.arg(inner.get_program()).args(inner.get_args()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(String::from_utf8_lossy(&output.stdout).lines().count(), 1);

        let output =
            desk.command(TRAIN).envs([("WORLD_SIZE", "2"), ("RANK", "1")]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("WORLD_SIZE says"));
        assert_eq!(desk.list("run").len(), 3);
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn a_killed_rank_ends_the_job_and_any_ranks_resume_it() {
        let desk = Desk::new();
        desk.write("iris.csv", iris(SPECIES));
        let mut job = launch(&desk, 3, "--epochs 100000 --shard gradients --checkpoint-every 0");
        let mut job = job.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(job.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();
        let newest_rank =
            Command::new("pkill").args(["-KILL", "-n", "-P", &job.id().to_string()]).status();
        assert!(newest_rank.unwrap().success());
        let (epochs, output) = (lines.count() + 3, job.wait_with_output().unwrap());
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains("signal 9"));

        let more = format!("--epochs {epochs} --resume --shard optimizer");
        assert!(launch(&desk, 2, &more).output().unwrap().status.success());
        assert_eq!(desk.json(&format!("train iris.csv --epochs {} --resume", epochs + 1)).len(), 1);
        desk.json(&format!("train iris.csv --batch-size 17 --epochs {} --out alone", epochs + 1));
        assert_same_weights(&desk);
    }
}
