//! REINFORCE: a policy learns to walk to the origin of a plane, from its reward alone.

use rushlight::prelude::*;

const WALKERS: usize = 128;
const STEPS: usize = 10;

fn main() -> Result<()> {
    let moves = tensor![[0.2, 0.0], [-0.2, 0.0], [0.0, 0.2], [0.0, -0.2], [0.0, 0.0]];
    let policy = nn::sequential![nn::Linear::new(2, 32)?, Tensor::tanh, nn::Linear::new(32, 5)?];
    let optimizer = optim::Adam::new(policy.parameters(), 0.02)?;

    let mut distance = f32::INFINITY;
    for episode in 0..=150 {
        let mut place = Tensor::rand([WALKERS, 2])? * 2.0 - 1.0;
        let mut log_likelihood = Tensor::zeros(WALKERS)?;
        for _ in 0..STEPS {
            let log_chances = policy.forward(&place)?.log_softmax(-1)?;
            let action = log_chances.exp().multinomial(1)?;
            log_likelihood += log_chances.gather(1, &action)?.squeeze(1)?;
            place += moves.index_select(0, &action.squeeze(1)?)?;
        }
        let reward = -place.norm(2.0, -1)?;
        let advantage = &reward - reward.mean(..)?;
        optimizer.step((-(log_likelihood * advantage).mean(..)?).backward()?)?;
        distance = -reward.mean(..)?.item::<f32>()?;
        if episode % 50 == 0 {
            println!("episode {episode}: ends {distance:.2} away");
        }
    }
    assert!(distance < 0.25);
    Ok(())
}
