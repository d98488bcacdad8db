//! `completions`.

use crate::Desk;

#[test]
fn each_shell_gets_the_subcommands_and_their_flags() {
    let desk = Desk::new();
    let openings = [
        ("bash", "_rushlight()"),
        ("elvish", "edit:completion:arg-completer[rushlight]"),
        ("fish", "complete -c rushlight"),
        ("powershell", "Register-ArgumentCompleter"),
        ("zsh", "#compdef rushlight"),
    ];
    for (shell, opening) in openings {
        let script = desk.run(&format!("completions {shell}"));
        for word in [opening, "predict", "checkpoint-every"] {
            assert!(script.contains(word), "{shell} lacks {word}");
        }
        let lines = desk.json(&format!("completions {shell}"));
        assert_eq!(lines[0]["script"].as_str().unwrap().trim_end(), script.trim_end());
    }
    desk.fails("completions csh", 2, "bash, elvish, fish, powershell, zsh");
}
