//! Launches, loans and graphs.

use super::*;

fn put(s: &mut Scene, config: LaunchConfig) -> Result<()> {
    // SAFETY: the kernel writes the buffer's first element.
    unsafe {
        s.here
            .stream
            .launch(&s.here.kernel("put")?, config, (&mut s.dst, 7u32))
    }
}

pub const LAUNCHES: &[(&str, Operation)] = &[
    ("a graph that remaps its temporaries", |s| {
        let stream = &s.here.stream;
        let (graph, ()) = stream.capture(|_| {
            [1 << 20, 3 << 19].into_iter().try_for_each(|len| {
                // SAFETY: only what has been written is read.
                let mut scratch = unsafe { stream.uninit::<u32>(len) }?;
                stream.copy(scratch.region_mut(..LEN)?, &s.src)?;
                stream.copy(&mut s.dst, scratch.region(..LEN)?)
            })
        })?;
        stream.replay(&graph)
    }),
    ("a launch", |s| put(s, LaunchConfig::new(1, 1))),
    ("a launch with much shared memory", |s| {
        put(s, LaunchConfig::new(1, 1).shared_memory(64 << 10))
    }),
    ("a cooperative launch", |s| {
        put(s, LaunchConfig::new(1, 1).cooperative())
    }),
    ("lending", |s| {
        // SAFETY: the pointer is to `LEN` elements, lent on this stream.
        let set = |dst: *mut u32| unsafe {
            cuda_sys::cuMemsetD32Async(dst as u64, 7, LEN, s.here.stream.as_raw())
        };
        // The failure may hit the other library's own call.
        while s.here.stream.lend(&mut s.dst, set)? != Ok(cuda_sys::CUresult::CUDA_SUCCESS) {}
        Ok(())
    }),
    ("a loan", |s| {
        loop {
            let _current = s.here.context.make_current()?;
            let loan = s.here.stream.loan(&mut s.dst)?;
            // SAFETY: the pointer is to `LEN` elements, lent on this stream.
            let set = unsafe {
                cuda_sys::cuMemsetD32Async(*loan.raw() as u64, 7, LEN, s.here.stream.as_raw())
            };
            if set == Ok(cuda_sys::CUresult::CUDA_SUCCESS) {
                return Ok(());
            }
        }
    }),
    (
        "a launch with a part, and memory that is no parameter",
        |s| {
            let part = Partial::new(&mut s.dst).writes(Some(0..1))?;
            let args = (Arg((part,)), 7u32, Indirect((&s.src, &mut s.pinned)));
            // SAFETY: the kernel writes the buffer's first element.
            unsafe {
                s.here
                    .stream
                    .launch(&s.here.kernel("put")?, LaunchConfig::new(1, 1), args)
            }
        },
    ),
    ("a launch that is ordered by a tensor map", |s| {
        let (stream, put) = (&s.here.stream, s.here.kernel("put")?);
        if !driver_is_at_least(12, 0) {
            return stream.fill(&mut s.dst, 7);
        }
        let map = s
            .src
            .view([4, 4])?
            .tensor_map([2, 4], TensorMapOptions::new())?;
        // SAFETY: the kernel writes the buffer's first element.
        unsafe {
            stream.launch(
                &put,
                LaunchConfig::new(1, 1),
                (&mut s.dst, 7u32, Indirect(&map)),
            )
        }
    }),
    ("a launch of linked code", |s| {
        let put = s.here.context.link_ptx([PTX])?.function("put")?;
        // SAFETY: the kernel writes the buffer's first element.
        unsafe {
            s.here
                .stream
                .launch(&put, LaunchConfig::new(1, 1), (&mut s.dst, 7u32))
        }
    }),
    ("trying a guard", |s| {
        loop {
            if let Some(mut elements) = s.pinned.region_mut(2..)?.try_write()? {
                elements.fill(7);
                return Ok(());
            }
        }
    }),
    ("awaiting a guard", |s| {
        block_on(s.pinned.region_mut(2..)?.write_async()).map(|mut elements| elements.fill(7))
    }),
    ("dropping pinned memory that is busy, and reusing it", |s| {
        for _ in 0..2 {
            let mut pinned = s.here.context.zeroed_pinned::<u32>(LEN)?;
            assert_eq!(host_read(&pinned.read()?), [0; LEN]);
            s.here.stream.copy(&mut pinned, &s.src)?;
            drop(pinned);
            s.here.stream.synchronize()?;
        }
        Ok(())
    }),
    ("a callback", |s| s.here.stream.call_on_host(|| ())),
    ("awaiting", |s| {
        s.here.stream.fill(&mut s.dst, 7)?;
        block_on(s.here.stream.completion())
    }),
    ("writing pinned memory", |s| {
        s.pinned.write().map(|mut elements| elements.fill(7))
    }),
    ("a capture over two contexts, and its replay", |s| {
        let graph = graph_over([&s.here.stream, &s.near], |[here, near]| {
            here.copy(&mut s.dst, &s.src)?;
            near.fill(s.dst.region_mut(..4)?, 7)?;
            here.copy(&mut s.pinned, &s.dst)
        })?;
        s.here.stream.replay(&graph)
    }),
    ("a capture that allocates, on two shared streams", |s| {
        let (stream, near) = (&s.here.stream, &s.near);
        let (graph, output) = stream.capture(|capture| {
            let scratch = stream.upload(&s.src)?;
            capture.add_stream(near)?;
            near.copy(&mut s.pinned, &scratch)?;
            stream.upload(&scratch)
        })?;
        stream.replay(&graph)?;
        near.copy(&mut s.dst, &output)
    }),
    ("an update, with shared temporaries", |s| {
        let (stream, pool, mut graph) = (&s.here.stream, GraphPool::new(), None::<Graph>);
        for value in [6, 7] {
            let capture = stream.begin_capture()?;
            capture.share_temporaries(&pool);
            let (mut scratch, mut output) = (stream.zeroed(LEN)?, stream.zeroed_output(LEN)?);
            stream.fill(&mut scratch, value)?;
            stream.copy(&mut output, &scratch)?;
            drop(scratch);
            match &mut graph {
                Some(graph) => graph.update(capture)?,
                None => graph = Some(capture.end()?),
            }
            graph.iter().try_for_each(|graph| stream.replay(graph))?;
            stream.copy(&mut s.dst, &output)?;
        }
        Ok(())
    }),
    ("a loop on two streams, with constants and a result", |s| {
        if !driver_is_at_least(12, 4) {
            return s.here.stream.fill(&mut s.dst, 7);
        }
        let (stream, side) = (&s.here.stream, s.here.context.new_stream()?);
        let (graph, output) = stream.capture(|capture| {
            capture.add_stream(&side)?;
            let mut scratch = stream.upload(&INPUT)?;
            side.repeat_while(s.src.region(..1)?, 2).body(|| {
                stream.fill(scratch.region_mut(..2)?, 7)?;
                stream.fill(scratch.region_mut(2..4)?, 8)
            })?;
            stream.keep_output(&scratch)
        })?;
        stream.prepare_replay(&graph)?;
        let parts = Partial::new(&s.src).reads(Some(0..1))?;
        // SAFETY: that is the flag.
        unsafe { stream.replay_partial(&graph, &[parts]) }?;
        stream.copy(&mut s.dst, &output)
    }),
    ("a capture that drops memory and fails", |s| {
        let plain = s.here.stream.zeroed_plain::<u32>(LEN)?;
        let abandoned = graph_of(&s.here.stream, |stream| {
            drop(plain);
            stream.copy(&mut s.dst, &s.src)?;
            stream.synchronize()
        });
        assert!(abandoned.is_err());
        s.here.stream.fill(s.dst.region_mut(..4)?, 7)
    }),
];
