//! The summary, Chrome's format and the picture.

use super::chrome::{Event, File};
use super::support::{Bench, LEN, stall, traced};
use crate::common::graph_of;
use cuda_safe::Result;
use cuda_safe::trace::Trace;
use cuda_safe_tests::{TestResult, tests};

tests![
    the_summary_has_a_line_for_each_kernel_and_copy_and_one_for_a_repeated_wait,
    chromes_format_has_a_lane_for_each_stream_and_an_arrow_for_each_wait,
    names_stay_text_in_the_picture_and_the_summary,
    a_legend_of_all_colours_ends_before_its_note,
];

const ODD: &str = "</text><b a=\"&amp;\">'\\\n\u{1b}[31m\0é";

/// Has three waits of the stream `name`, and two of the other, and then a graph whose operations overlap.
fn sample(name: &str) -> Result<Trace> {
    let Bench {
        gpu,
        compute,
        halo,
        mut field,
        mut ghost,
        kernels,
    } = Bench::new()?;
    halo.set_name(name);
    field.set_name(name);
    let [ones, mut left, mut right] = [(); 3].map(|()| compute.upload(&[1u32; LEN]).unwrap());
    let graph = graph_of(&compute, |on| {
        on.fill(&mut left, 1).and(on.fill(&mut right, 2))
    })?;
    compute.synchronize()?;
    traced(|| {
        for _ in 0..3 {
            stall(&gpu, &compute)?;
            kernels.add(&compute, LEN, &mut field, &ones)?;
            halo.copy(&mut ghost, &field)?;
        }
        compute.replay(&graph)
    })
}

fn the_summary_has_a_line_for_each_kernel_and_copy_and_one_for_a_repeated_wait() -> TestResult {
    let summary = sample("halo")?.to_string();
    let lines = Vec::from_iter(
        summary
            .lines()
            .map(|it| Vec::from_iter(it.split_whitespace()).join(" ")),
    );
    let place = |start: &str| lines.iter().position(|it| it.starts_with(start));
    let starts = [
        "68 operations on 2 streams in ",
        "Kernel Count",
        "spin 60 ",
        "add 3 ",
        "copy on the GPU 3 ",
        "- `halo` waited",
    ];
    let places = starts.map(place);
    assert!(places[0].is_some() && places.is_sorted(), "{summary}");
    let [.., copy, wait] = places.map(|it| &lines[it.unwrap()]);
    assert!(
        copy.contains(" 3.0 KiB ") && copy.ends_with(" GB/s Driver"),
        "{summary}"
    );
    assert!(
        wait.contains(", in 3 waits, for `add` on `compute`") && lines.len() < 25,
        "{summary}"
    );
    Ok(())
}

fn chromes_format_has_a_lane_for_each_stream_and_an_arrow_for_each_wait() -> TestResult {
    let (trace, file) = (sample(ODD)?, tempfile::NamedTempFile::new()?);
    trace.save(file.path())?;
    let json = File::read(file.path())?;
    let copies = json
        .all("Copy")
        .map(|it| (json.lane_of(it), it.args.as_ref().unwrap().bytes));
    assert_eq!(Vec::from_iter(copies), [(Some(ODD), Some(1024)); 3]);

    let bars_at = |end: &Event| {
        let is_around = |bar: &&Event| {
            bar.tid == end.tid
                && (bar.ts..bar.ts.zip(bar.dur).map(|(ts, dur)| ts + dur)).contains(&end.ts)
        };
        Vec::from_iter(json.all("X").filter(is_around).map(|bar| &*bar.name)).join(" and ")
    };
    let arrows = Vec::from_iter(json.all("s").zip(json.all("f")));
    assert_eq!(arrows.len(), trace.waits().len());
    for (from, to) in arrows {
        let mut ends = [from, to].map(bars_at);
        ends.sort_unstable();
        assert!(
            ends == ["add", "copy on the GPU"] && from.id == to.id,
            "{ends:?}"
        );
    }
    // A replay and what runs inside it cannot share a row.
    let replay = json.all("Replay").next().unwrap();
    assert!(json.all("Fill").all(|it| it.tid != replay.tid));
    Ok(())
}

fn names_stay_text_in_the_picture_and_the_summary() -> TestResult {
    let (trace, folder) = (sample(ODD)?, tempfile::tempdir()?);
    let path = folder.path().join("step.SVG");
    trace.save(&path)?;
    let (svg, summary) = (std::fs::read_to_string(path)?, trace.to_string());
    for text in [&svg, &summary] {
        assert!(
            !text.contains(|it: char| it.is_control() && it != '\n'),
            "{text}"
        );
    }
    assert!(summary.contains("\\n\\u{1b}[31m\\u{0}é"), "{summary}");
    assert!(
        svg.starts_with("<svg")
            && !svg.contains("<b ")
            && svg.contains("&lt;b a=")
            && svg.contains("&amp;amp;")
    );
    assert_eq!(svg.matches("<text").count(), svg.matches("</text>").count());
    assert_eq!(svg.matches("marker-end").count(), trace.waits().len());
    Ok(())
}

fn a_legend_of_all_colours_ends_before_its_note() -> TestResult {
    let Bench {
        compute,
        mut field,
        ghost,
        kernels,
        ..
    } = Bench::new()?;
    let graph = graph_of(&compute, |on| on.fill(&mut field, 1))?;
    let trace = traced(|| {
        kernels.add(&compute, LEN, &mut field, &ghost)?;
        compute.call_on_host(|| ())?;
        compute.replay(&graph)
    })?;
    let mut svg = Vec::new();
    trace.write_svg(&mut svg)?;
    let svg = String::from_utf8(svg)?;
    let x = |words: &str| {
        let text = svg.split("<text").find(|it| it.contains(words)).unwrap();
        text.split(" x=\"")
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap()
            .parse::<f64>()
    };
    // The last word has 7 letters, and the note, which is placed by its end, has 54. Each is under 7 wide.
    assert!(x("waiting")? + 7.0 * (7.0 + 54.0) < x("arrows lead")?);
    Ok(())
}
