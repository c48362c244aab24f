//! Peer access.

use cuda_safe::{DeviceBuffer, LaunchConfig, Result};
use cuda_safe_tests::{TestResult, sim, tests};

use super::handles::one_of_each;
use super::support::{primary_site, shared_sites};
use crate::common::{Gpu, assert_refused};

tests![
    contexts_of_one_gpu_reach_each_other_without_it,
    peer_access_opens_plain_and_pool_memory_in_one_direction.sim_only(),
    a_pair_without_it_is_refused_at_once_and_still_copies
        .sim_only()
        .env("CUDA_SIM_PEER", "0"),
];

/// Has a kernel of `site` write to `buffer`, and checks the result.
fn put(site: &Gpu, buffer: &mut DeviceBuffer<u32>) -> Result<()> {
    let (put, one) = (site.kernel("put")?, LaunchConfig::new(1, 1));
    // SAFETY: the kernel writes one element, which each buffer here has.
    unsafe { site.stream.launch(&put, one, (&mut *buffer, 7u32)) }?;
    assert_eq!(site.stream.download(&*buffer)?, [7]);
    Ok(())
}

fn contexts_of_one_gpu_reach_each_other_without_it() -> TestResult {
    let [here, there] = shared_sites()?;
    assert!(here.context.has_peer_access(&there.context));
    put(&here, &mut there.stream.zeroed(1)?)?;
    here.context.enable_peer_access(&there.context)?;
    Ok(())
}

fn peer_access_opens_plain_and_pool_memory_in_one_direction() -> TestResult {
    let (here, there) = (primary_site(0)?, primary_site(1)?);
    assert!(
        here.context
            .device()
            .can_access_peer(there.context.device())?
    );
    let mut buffers = [there.stream.zeroed(1)?, there.stream.zeroed_plain(1)?];
    for buffer in &mut buffers {
        here.stream.copy(&mut *buffer, &here.stream.upload(&[1])?)?;
        assert_refused(put(&here, buffer), &["enable_peer_access"]);
    }
    for _ in 0..2 {
        here.context.enable_peer_access(&there.context)?;
    }
    assert_eq!(sim().count("cuCtxEnablePeerAccess"), 1);
    buffers
        .iter_mut()
        .try_for_each(|buffer| put(&here, buffer))?;
    put(&here, &mut there.stream.zeroed(1)?)?;
    assert!(here.context.has_peer_access(&there.context));
    assert!(!there.context.has_peer_access(&here.context));
    Ok(())
}

fn a_pair_without_it_is_refused_at_once_and_still_copies() -> TestResult {
    let (here, there) = (primary_site(0)?, primary_site(1)?);
    assert!(
        !here
            .context
            .device()
            .can_access_peer(there.context.device())?
    );
    assert_refused(
        here.context.enable_peer_access(&there.context),
        &["device 0", "device 1"],
    );
    for mut handle in one_of_each(&there, 1)?
        .into_iter()
        .filter(|handle| handle.roams())
    {
        handle.queue(&here, 2)?;
        handle.check(&there)?;
        handle.check(&here)?;
    }
    Ok(())
}
