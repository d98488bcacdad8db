//! Makes SmolLM2 answer in JSON of a fixed shape. A hook on the logits bans each token that the
//! grammar, here an automaton from `regex-automata`, would not accept. A crate for JSON schemas,
//! such as `llguidance`, goes in the same place.

use regex_automata::Anchored;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::util::start;
use rushlight::Result;
use rushlight_models::{LanguageModel, Message, Pretrained, Tokenizer};

const SHAPE: &str = r#"\{"city": "[A-Za-z ]{1,30}", "country": "[A-Za-z ]{1,30}", "population": [1-9][0-9]{0,8}\}$"#;

fn main() -> Result<()> {
    let question = std::env::args().nth(1).unwrap_or("What is the capital of France?".into());
    let files = Pretrained::open("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let (model, tokenizer) = (LanguageModel::load(&files)?, Tokenizer::load(&files)?);
    let prompt =
        tokenizer.encode_chat(&[Message::new("user", question + " Answer in JSON.")], true)?;

    let grammar = DFA::new(SHAPE).expect("the pattern is valid");
    let spell = |token| tokenizer.decode(&[token]);
    let spellings = (0..model.vocabulary() as u32).map(spell).collect::<Result<Vec<_>>>()?;
    let stop_tokens = model.stop_tokens().to_vec();
    let options = model.generate_options().process_logits(move |_, written, scores| {
        let cache = &mut grammar.create_cache();
        let anchored = start::Config::new().anchored(Anchored::Yes);
        let mut state = grammar.start_state(cache, &anchored).expect("it can be anchored");
        for &token in written {
            state = after(&grammar, cache, state, &spellings[token as usize]);
        }
        let is_whole = grammar.next_eoi_state(cache, state).is_ok_and(|end| end.is_match());
        for ((token, spelling), score) in (0..).zip(&spellings).zip(scores) {
            let is_allowed = if stop_tokens.contains(&token) {
                is_whole
            } else {
                !spelling.is_empty() && !after(&grammar, cache, state, spelling).is_dead()
            };
            if !is_allowed {
                *score = f32::NEG_INFINITY;
            }
        }
        Ok(())
    });
    println!("{}", tokenizer.decode(model.generate(&[prompt], &options)?[0].content())?);
    Ok(())
}

fn after(grammar: &DFA, cache: &mut Cache, state: LazyStateID, text: &str) -> LazyStateID {
    let step = |state, byte| grammar.next_state(cache, state, byte).expect("the cache has room");
    text.bytes().fold(state, step)
}
