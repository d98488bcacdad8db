//! The derive, against a stand-in for the trait that only collects names.

extern crate self as rushlight;

use rushlight_macros::Module;

use nn as __private;

#[allow(dead_code, reason = "deep copies are tested with the real trait")]
mod nn {
    pub trait Module {
        fn visit(&self, visitor: &mut Visitor<'_>);

        fn try_clone(&self) -> Option<Self>
        where
            Self: Sized,
        {
            None
        }

        fn unshare(&mut self, _: &Copies) {}
    }

    pub struct Copies;
    pub struct Probe<'a, T>(pub &'a T);

    pub trait NotClone<T> {
        fn cloned(&self) -> Option<T> {
            None
        }
    }

    impl<T> NotClone<T> for Probe<'_, T> {}

    pub struct Visitor<'a>(pub String, pub &'a mut Vec<String>);

    impl Visitor<'_> {
        pub fn child(&mut self, name: &str, child: &dyn Module) {
            child.visit(&mut Visitor(format!("{}/{name}", self.0), self.1));
        }
    }

    impl<T: Module> Module for Option<Box<T>> {
        fn visit(&self, visitor: &mut Visitor<'_>) {
            self.iter().for_each(|inner| inner.visit(visitor));
        }
    }
}

struct Leaf;

impl nn::Module for Leaf {
    fn visit(&self, visitor: &mut nn::Visitor<'_>) {
        visitor.1.push(visitor.0.clone());
    }
}

fn names(module: &dyn nn::Module) -> Vec<String> {
    let mut names = Vec::new();
    module.visit(&mut nn::Visitor(String::new(), &mut names));
    names
}

#[derive(Module)]
struct Pair(Leaf, Leaf);

#[derive(Module)]
struct Stateless;

#[test]
fn fields_are_visited_in_order_under_their_names() {
    #[derive(Module)]
    struct Model {
        r#type: Leaf,
        #[module(skip)]
        _note: String,
        #[module(rename = "mlp.fc")]
        visitor: Pair,
        #[module(flatten)]
        rest: Pair,
        none: Stateless,
    }
    let (visitor, rest) = (Pair(Leaf, Leaf), Pair(Leaf, Leaf));
    let model = Model { r#type: Leaf, _note: String::new(), visitor, rest, none: Stateless };
    assert_eq!(names(&model), ["/type", "/mlp.fc/0", "/mlp.fc/1", "/0", "/1"]);
}

#[test]
fn an_enum_visits_its_active_variant() {
    #[derive(Module)]
    enum Block {
        Identity,
        Wrapped(Pair),
        Named { gate: Leaf },
        Two(Leaf, Leaf),
    }
    assert!(names(&Block::Identity).is_empty());
    assert_eq!(names(&Block::Wrapped(Pair(Leaf, Leaf))), ["/0", "/1"]);
    assert_eq!(names(&Block::Named { gate: Leaf }), ["/gate"]);
    assert_eq!(names(&Block::Two(Leaf, Leaf)), ["/0", "/1"]);
}

#[test]
fn generic_types_may_recurse_and_skip_parameters() {
    #[derive(Module)]
    struct Chain<T, F>
    where
        F: Copy,
    {
        head: T,
        tail: Option<Box<Chain<T, F>>>,
        #[module(skip)]
        _extra: F,
    }
    let tail = Some(Box::new(Chain { head: Leaf, tail: None, _extra: 'b' }));
    assert_eq!(names(&Chain { head: Leaf, tail, _extra: 'a' }), ["/head", "/tail/head"]);
}
