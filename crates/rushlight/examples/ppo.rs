//! Proximal policy optimisation: a puck learns to push itself to the origin of a plane, and to
//! stop there, from its rewards alone.

use rushlight::distributions::{Distribution, Independent, Normal};
use rushlight::prelude::*;

const PUCKS: usize = 64;
const STEPS: usize = 16;
const DISCOUNT: f64 = 0.9;
/// How far an advantage looks past the critic's next estimate.
const LAMBDA: f64 = 0.9;
/// How far one round of updates may change the probability of an action.
const CLIP: f64 = 0.2;

#[derive(Module)]
struct Agent {
    actor: nn::Sequential,
    log_spread: Variable,
    critic: nn::Sequential,
}

impl Agent {
    fn new() -> Result<Self> {
        let network = |outputs| -> Result<_> {
            Ok(nn::sequential![
                nn::Linear::new(4, 32)?,
                Tensor::tanh,
                nn::Linear::new(32, outputs)?
            ])
        };
        let log_spread = Variable::parameter(Tensor::full(2, -0.5)?)?;
        Ok(Self { actor: network(2)?, log_spread, critic: network(1)? })
    }

    fn policy(&self, state: &Tensor) -> Result<Independent<Normal>> {
        Independent::new(Normal::new(self.actor.forward(state)?, self.log_spread.get().exp())?, 1)
    }

    fn value(&self, state: &Tensor) -> Result<Tensor> {
        self.critic.forward(state)?.squeeze(-1)
    }

    /// For each step of each puck: the state, the action, its log-probability, its advantage and
    /// the return. Last comes the mean distance at the end.
    fn play(&self) -> Result<Vec<Tensor>> {
        let mut place = Tensor::rand([PUCKS, 2])? * 2.0 - 1.0;
        let mut speed = place.zeros_like();
        let (mut states, mut actions, mut rewards) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..STEPS {
            let state = Tensor::cat(&[&place, &speed], 1)?;
            let action = self.policy(&state)?.sample(())?;
            speed = speed * 0.5 + action.clamp(-1.0, 1.0)? * 0.1;
            place += &speed;
            states.push(state);
            actions.push(action);
            rewards.push(-place.norm(2.0, -1)?);
        }

        let mut next_value = self.value(&Tensor::cat(&[&place, &speed], 1)?)?;
        let mut advantages = vec![next_value.zeros_like(); STEPS + 1];
        for step in (0..STEPS).rev() {
            let value = self.value(&states[step])?;
            let surprise = &rewards[step] + next_value * DISCOUNT - &value;
            advantages[step] = surprise + &advantages[step + 1] * (DISCOUNT * LAMBDA);
            next_value = value;
        }
        let (states, actions) = (Tensor::cat(&states, 0)?, Tensor::cat(&actions, 0)?);
        let advantages = Tensor::cat(&advantages[..STEPS], 0)?;
        let log_probs = self.policy(&states)?.log_prob(&actions)?;
        let returns = &advantages + self.value(&states)?;
        Ok(vec![states, actions, log_probs, advantages, returns, place.norm(2.0, -1)?.mean(..)?])
    }
}

fn main() -> Result<()> {
    let agent = Agent::new()?;
    let optimizer = optim::Adam::new(agent.parameters(), 0.01)?;
    let play = compile(|| no_grad(|| agent.play()));
    let learn = compile(|played: &[Tensor]| {
        let [states, actions, old_log_probs, advantages, returns] = played else { unreachable!() };
        let advantages = (advantages - advantages.mean(..)?) / advantages.std(..)?;
        let policy = agent.policy(states)?;
        let ratio = (policy.log_prob(actions)? - old_log_probs).exp();
        let clipped = ratio.clamp(1.0 - CLIP, 1.0 + CLIP)?;
        let gain = (ratio * &advantages).minimum(clipped * advantages)?.mean(..)?;
        let error = nn::mse_loss(&agent.value(states)?, returns)?;
        let loss = error * 0.5 - gain - policy.entropy()?.mean(..)? * 0.001;
        optimizer.step(loss.backward()?.clip_norm(1.0)?)
    });

    let mut distance = f32::INFINITY;
    for round in 0..=60 {
        let played = play.call(())?;
        for _epoch in 0..4 {
            learn.call(&played[..5])?;
        }
        distance = played[5].item()?;
        if round % 20 == 0 {
            println!("round {round}: ends {distance:.2} away");
        }
    }
    assert!(distance < 0.15);
    Ok(())
}
