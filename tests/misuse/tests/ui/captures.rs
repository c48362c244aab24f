use cuda_safe::{Graph, Result, Stream};

fn the_lent_stream_does_not_escape(stream: &mut Stream) -> Result<()> {
    let mut escaped = None;
    Graph::capture(stream, |lent| Ok(escaped = Some(lent)))?;
    escaped.unwrap().synchronize()
}

fn the_stream_is_only_used_as_lent(mut stream: Stream) -> Result<Graph> {
    Graph::capture(&mut stream, |_| stream.synchronize())
}

fn a_stream_is_captured_once(mut stream: Stream) -> Result<Graph> {
    Graph::capture([&mut stream, &mut stream], |_| Ok(()))
}

fn the_lent_stream_is_not_captured_again(stream: &mut Stream) -> Result<Graph> {
    Graph::capture(stream, |lent| {
        Graph::capture(&mut *lent, |_| Ok(())).map(drop)
    })
}

fn main() {}
