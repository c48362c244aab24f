//! The tiny model on the CPU, in `f64`, with no code of the engine's.

use super::tiny::{EPSILON, HEAD_WIDTH, HEADS, KV_HEADS, LAYERS, THETA, Tiny, WIDTH};

/// One text, which is read a token at a time.
pub struct Reference<'a> {
    model: &'a Tiny,
    /// For each layer, the keys and the values of each position.
    seen: [Vec<(Vec<f64>, Vec<f64>)>; LAYERS],
}

impl<'a> Reference<'a> {
    pub fn new(model: &'a Tiny) -> Self {
        let seen = Default::default();
        Self { model, seen }
    }

    /// Adds a token to the text, and returns the logits for the next.
    pub fn read(&mut self, token: u32) -> Vec<f64> {
        let find = |name: &str| self.model.0.get(&format!("{name}.weight")).map(|it| &it.1);
        let embedding = find("model.embed_tokens").expect("every model has one");
        let mut x = Vec::from_iter(
            embedding[token as usize * WIDTH..][..WIDTH]
                .iter()
                .map(|&it| it.into()),
        );
        for (layer, seen) in self.seen.iter_mut().enumerate() {
            let weight =
                |name| find(&format!("model.layers.{layer}.{name}")).expect("every layer has it");
            let normed = norm(&x, weight("input_layernorm"));
            let [queries, keys, values] =
                ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
                    .map(|name| times(weight(name), &normed));
            let queries = rotated(&queries, seen.len());
            seen.push((rotated(&keys, seen.len()), values));
            let mixed = Vec::from_iter((0..HEADS).flat_map(|head| attention(&queries, head, seen)));
            x = each(&x, &times(weight("self_attn.o_proj"), &mixed), |a, b| a + b);

            let normed = norm(&x, weight("post_attention_layernorm"));
            let [gate, up] =
                ["mlp.gate_proj", "mlp.up_proj"].map(|name| times(weight(name), &normed));
            let inner = each(&gate, &up, |gate, up| up * gate / (1.0 + (-gate).exp()));
            x = each(&x, &times(weight("mlp.down_proj"), &inner), |a, b| a + b);
        }
        let normed = norm(&x, find("model.norm").expect("every model has one"));
        times(find("lm_head").unwrap_or(embedding), &normed)
    }
}

fn each<B: Copy + Into<f64>>(a: &[f64], b: &[B], join: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    a.iter().zip(b).map(|(&a, &b)| join(a, b.into())).collect()
}

fn dot<B: Copy + Into<f64>>(a: &[f64], b: &[B]) -> f64 {
    each(a, b, |a, b| a * b).iter().sum()
}

fn times(matrix: &[f32], x: &[f64]) -> Vec<f64> {
    matrix.chunks(x.len()).map(|row| dot(x, row)).collect()
}

fn norm(x: &[f64], weight: &[f32]) -> Vec<f64> {
    let size = (dot(x, x) / x.len() as f64 + EPSILON).sqrt();
    each(x, weight, |x, weight| x / size * weight)
}

fn rotated(heads: &[f64], position: usize) -> Vec<f64> {
    let half = HEAD_WIDTH / 2;
    let element = |at: usize| {
        let angle = position as f64 / THETA.powf((at % half) as f64 / half as f64);
        let other = if at % HEAD_WIDTH < half {
            -heads[at + half]
        } else {
            heads[at - half]
        };
        heads[at] * angle.cos() + other * angle.sin()
    };
    (0..heads.len()).map(element).collect()
}

fn attention(queries: &[f64], head: usize, seen: &[(Vec<f64>, Vec<f64>)]) -> Vec<f64> {
    let (query, start) = (
        &queries[head * HEAD_WIDTH..][..HEAD_WIDTH],
        head * KV_HEADS / HEADS * HEAD_WIDTH,
    );
    let score = |keys: &[f64]| (dot(query, &keys[start..]) / (HEAD_WIDTH as f64).sqrt()).exp();
    let total: f64 = seen.iter().map(|(keys, _)| score(keys)).sum();
    (seen.iter()).fold(vec![0.0; HEAD_WIDTH], |sum, (keys, values)| {
        let share = score(keys) / total;
        each(&sum, &values[start..], |sum, value| sum + share * value)
    })
}
