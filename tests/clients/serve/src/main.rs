//! The memory layer of a small inference server, with the ordering on throughout.
//!
//! Requests decode against one paged cache, on a few streams. Each stream captures its step once, and
//! every replay names the pages that it uses. A request is preempted now and then: a thread swaps its pages
//! out to one pinned pool, and another swaps them back in. A page goes to its next owner as soon as its
//! copy has been queued. Some requests time out, and are dropped with their work in flight. Every token is
//! checked against the CPU. `--small` runs it at a size for the simulator.

mod decoder;
mod model;
mod pages;
mod reference;
mod request;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuda_safe::{Context, Device};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::timeout;

use decoder::Decoder;
use model::Model;
use pages::{Pages, Swapper};
use reference::Reference;
use request::Server;

/// How large everything is.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// The numbers in a token's entry.
    pub width: usize,
    /// How many different tokens there are.
    pub vocabulary: usize,
    /// The entries in a page.
    pub page_tokens: usize,
    /// The pages of a request.
    pub request_pages: usize,
    /// The requests that the cache has room for.
    pub resident: usize,
    /// The requests in all.
    pub requests: usize,
}

const SMALL: Sizes = Sizes {
    width: 8,
    vocabulary: 32,
    page_tokens: 2,
    request_pages: 4,
    resident: 3,
    requests: 12,
};
const FULL: Sizes = Sizes {
    width: 256,
    vocabulary: 4096,
    page_tokens: 16,
    request_pages: 6,
    resident: 48,
    requests: 256,
};

/// The streams that decode.
const STREAMS: usize = 3;

/// One request in this many never ends by itself.
const ENDLESS: usize = 6;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    ensure!(
        arguments.iter().all(|given| given == "--small"),
        "the only argument is --small"
    );
    let sizes = if arguments.is_empty() { FULL } else { SMALL };
    runtime()?.block_on(serve(sizes))
}

fn runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(4)
        .enable_time()
        .build()
}

/// Loads the model, and returns a server that has no request yet.
async fn start(context: &Context, sizes: Sizes) -> Result<Server> {
    let (stream, reference) = (context.new_stream()?, Reference::random(sizes));
    let file = std::env::temp_dir().join(format!("serve-{}.safetensors", std::process::id()));
    reference.save(&file)?;
    let model = Model::load(&stream, &file).await;
    std::fs::remove_file(file)?;

    let page_len = sizes.page_tokens * sizes.width;
    let of = |requests: usize| requests * sizes.request_pages * page_len;
    let module = context.load_ptx(include_str!("decode.ptx"))?;
    let (model, cache) = (model?, stream.zeroed(of(sizes.resident))?.into_shared());
    Ok(Server {
        decoders: (0..STREAMS)
            .map(|_| Decoder::capture(&module, &model, &cache, sizes))
            .collect::<Result<_, _>>()?,
        cache: Pages::new(cache, page_len),
        pool: Pages::new(
            context.zeroed_pinned(of(sizes.requests))?.into_shared(),
            page_len,
        ),
        swap_out: Swapper::start(context.new_stream()?),
        swap_in: Swapper::start(context.new_stream()?),
        tokens: Default::default(),
        reference,
        sizes,
    })
}

/// Answers every request.
async fn serve(sizes: Sizes) -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    let server = Arc::new(start(&context, sizes).await?);
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for id in 0..sizes.requests {
        let server = server.clone();
        tasks.spawn(async move {
            if id % ENDLESS != 0 {
                return server.answer(id).await.map(|()| 0);
            }
            let endless = async {
                loop {
                    server.answer(id).await?;
                }
            };
            let patience = Duration::from_millis(10 + id as u64);
            timeout(patience, endless).await.unwrap_or(Ok(1))
        });
    }
    let timed_out = tasks.join_all().await.into_iter().sum::<Result<usize>>()?;
    ensure!(
        timed_out == sizes.requests.div_ceil(ENDLESS),
        "{timed_out} requests timed out"
    );
    let server = Arc::into_inner(server).expect("every task has ended");
    let swaps = server.swap_out.stop()? + server.swap_in.stop()?;
    ensure!(
        server.cache.is_all_free() && server.pool.is_all_free(),
        "pages were lost"
    );
    context.synchronize()?;
    println!(
        "{} requests, of which {timed_out} timed out: {} tokens and {swaps} swaps in {:.2?}, all as on the CPU",
        sizes.requests,
        server.tokens.into_inner(),
        start.elapsed()
    );
    Ok(())
}
