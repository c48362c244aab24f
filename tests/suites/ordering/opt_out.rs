//! Both ways to switch the ordering off.

use super::support::{LEN, Rig, SLOW, cost};
use crate::common::assert_refused;
use cuda_safe::{
    Arg, Describe, DeviceBuffer, Error, Indirect, LaunchConfig, PinnedBuffer, Result,
    without_ordering,
};
use cuda_safe_tests::{TestResult, tests};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

tests![
    views_and_guards_inherit_the_opt_out.sim_only(),
    a_scope_covers_any_nest_and_nothing_else.sim_only(),
    a_scope_restores_each_setting_on_return_error_and_panic.sim_only(),
    ordering_switched_on_again_waits_for_the_work_before,
    freeing_stays_safe_under_both_forms,
    a_scope_covers_all_that_an_owner_has.sim_only(),
    an_array_in_an_argument_is_refused,
];

/// Returns whether two writes on two streams wait. They are loans, so they cannot race.
fn is_ordered(rig: &Rig, buffer: &mut DeviceBuffer<u32>) -> Result<bool> {
    let [a, b] = rig.streams()?;
    a.lend(&mut *buffer, drop)?;
    Ok(cost(|| b.lend(buffer, drop))?.waits > 0)
}

fn views_and_guards_inherit_the_opt_out() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    let (buffer, pinned) = (
        a.zeroed::<u32>(LEN)?,
        rig.context().zeroed_pinned::<u32>(LEN)?,
    );
    let array = a.zeroed_array::<u32, 2>([8, 8])?;
    // SAFETY: the loans touch nothing.
    let (mut buffer, mut pinned, mut array) = unsafe {
        (
            buffer.without_ordering(),
            pinned.without_ordering(),
            array.without_ordering(),
        )
    };
    let paid = cost(|| {
        for stream in [&a, &b, &a, &b] {
            stream.lend((buffer.region_mut(8..)?, &mut pinned, &mut array), drop)?;
            stream.lend(buffer.view_mut([8, 8])?.slice((.., ..1))?, drop)?;
            pinned.write()?;
        }
        Ok(())
    })?;
    assert_eq!(paid, Default::default());
    assert!(is_ordered(&rig, &mut buffer.with_ordering())?);
    Ok(())
}

struct Fields {
    pressure: DeviceBuffer<u32>,
    velocity: [DeviceBuffer<u32>; 2],
    staging: Option<PinnedBuffer<u32>>,
}

impl Describe for Fields {
    fn describe<'a>(&'a self, fields: &mut cuda_safe::Fields<'a>) -> Result<()> {
        fields.member(&self.pressure)?;
        fields.member(&self.velocity)?;
        fields.member(&self.staging)
    }
}

fn a_scope_covers_any_nest_and_nothing_else() -> TestResult {
    let rig = Rig::primary()?;
    let new = || rig.gpu.stream.zeroed::<u32>(LEN);
    let mut fields = Fields {
        pressure: new()?,
        velocity: [new()?, new()?],
        staging: None,
    };
    let (mut list, mut boxed, mut outsider) = (vec![new()?, new()?], Box::new(new()?), new()?);
    type Nest<'a> = (
        &'a mut Fields,
        (&'a mut [DeviceBuffer<u32>], &'a mut Box<DeviceBuffer<u32>>),
    );
    let settings = |(fields, (list, boxed)): Nest<'_>| {
        let all = fields
            .velocity
            .iter_mut()
            .chain(list)
            .chain([&mut fields.pressure, boxed]);
        all.map(|buffer| is_ordered(&rig, buffer))
            .collect::<Result<Vec<_>>>()
    };
    let scope = |nest| Result::<_>::Ok((settings(nest)?, is_ordered(&rig, &mut outsider)?));
    // SAFETY: the loans touch nothing.
    let inside = unsafe { without_ordering((&mut fields, (&mut list[..], &mut boxed)), scope) }?;
    assert_eq!(inside, (vec![false; 6], true));
    assert_eq!(settings((&mut fields, (&mut list, &mut boxed)))?, [true; 6]);
    Ok(())
}

fn a_scope_restores_each_setting_on_return_error_and_panic() -> TestResult {
    let rig = Rig::primary()?;
    let new = || rig.gpu.stream.zeroed::<u32>(LEN);
    // SAFETY: the loans touch nothing.
    let (mut on, mut off) = (new()?, unsafe { new()?.without_ordering() });
    let endings: [fn() -> Result<()>; 3] = [
        || Ok(()),
        || Err(Error::HostGuard),
        || resume_unwind(Box::new(())),
    ];
    for (ending, expected) in endings.into_iter().zip([Some(true), Some(false), None]) {
        // SAFETY: the loans touch nothing.
        let ended = catch_unwind(AssertUnwindSafe(|| unsafe {
            without_ordering((&mut on, &mut off), |(on, _)| {
                without_ordering(&*on, |_| ());
                assert!(!is_ordered(&rig, on)?, "an inner scope undoes only itself");
                ending()
            })
        }));
        assert_eq!(ended.ok().map(|result| result.is_ok()), expected);
        assert!(is_ordered(&rig, &mut on)? && !is_ordered(&rig, &mut off)?);
    }
    Ok(())
}

fn ordering_switched_on_again_waits_for_the_work_before() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b, c] = rig.streams()?;
    let mut data = c.zeroed::<u32>(2 * LEN)?;
    // The second claims everything and writes its own half, as a scatter would.
    let fill_halves = |data: &mut DeviceBuffer<u32>, value| {
        rig.gpu.spin(&a, SLOW)?;
        rig.slow_fill(&a, data.region_mut(LEN..)?, value)?;
        rig.slow_fill(&b, data, value)
    };
    c.synchronize()?;
    // SAFETY: the buffer is idle, and the kernels write different halves.
    unsafe { without_ordering(&mut data, |data| fill_halves(data, 1)) }?;
    assert_eq!(c.download(&data)?, [1; 2 * LEN]);
    // SAFETY: as above.
    let mut data = unsafe { data.without_ordering() };
    fill_halves(&mut data, 2)?;
    assert_eq!(c.download(&data.with_ordering())?, [2; 2 * LEN]);
    Ok(())
}

fn freeing_stays_safe_under_both_forms() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    for scoped in [false, true] {
        let (data, mut seen) = (a.upload(&[1u32; LEN])?, b.zeroed::<u32>(LEN)?);
        a.synchronize()?;
        let mut read_and_drop = |mut data: DeviceBuffer<u32>| {
            rig.slow_copy(&b, &mut seen, &data)?;
            a.lend(&mut data, drop)
        };
        // SAFETY: the buffer is idle, and from here on only read.
        unsafe {
            if scoped {
                without_ordering(data, read_and_drop)
            } else {
                read_and_drop(data.without_ordering())
            }
        }?;
        let successor = a.zeroed::<u32>(LEN)?;
        assert_eq!(
            [a.download(&successor)?, b.download(&seen)?],
            [[0; LEN], [1; LEN]]
        );
    }
    Ok(())
}

fn a_scope_covers_all_that_an_owner_has() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    let owners = (
        a.zeroed_array::<u32, 2>([8, 8])?,
        a.zeroed_mipmap::<u32, 2>([8, 8], 2)?,
        a.zeroed_pitched::<u32, 2>([8, 8])?,
        a.zeroed_growable::<u32>(0, 8)?,
    );
    a.synchronize()?;
    // SAFETY: each stream is waited for before the next begins, though the library does not see that.
    let paid = unsafe {
        without_ordering(
            owners,
            |(mut array, mut mipmap, mut pitched, mut growable)| {
                growable.grow(&a, 8)?;
                cost(|| {
                    for stream in [&a, &b] {
                        stream.copy(mipmap.level_mut(1)?, pitched.view().slice((..4, ..4))?)?;
                        stream.lend(
                            (
                                &mut array,
                                pitched.view_mut().slice((1.., 1..))?,
                                &mut growable,
                            ),
                            drop,
                        )?;
                        Error::check(
                            "cuStreamSynchronize",
                            cuda_sys::cuStreamSynchronize(stream.as_raw()),
                        )?;
                    }
                    Ok(())
                })
            },
        )
    }?;
    assert_eq!(paid.waits, 0);
    Ok(())
}

fn an_array_in_an_argument_is_refused() -> TestResult {
    let gpu = Rig::primary()?.gpu;
    let (stream, spin, config) = (&gpu.stream, gpu.kernel("spin")?, LaunchConfig::new(1, 1));
    let (array, mipmap) = (
        stream.zeroed_array::<u32, 1>([8])?,
        stream.zeroed_mipmap::<u32, 1>([8], 2)?,
    );
    // SAFETY: each is refused, and the kernel takes a time.
    let outcomes = unsafe {
        [
            stream.launch(&spin, config, (Arg((0u64, &array)),)),
            stream.launch(&spin, config, (0u64, Indirect(&mipmap))),
            stream.lend(Arg(&array), drop),
        ]
    };
    for outcome in outcomes {
        assert_refused(outcome, &["array has no address"]);
    }
    Ok(())
}
