"""NetKet's stochastic reconfiguration of an Ising chain on four CPUs or a GPU, with each solver."""

import sys
import warnings

import jax

jax.config.update("jax_num_cpu_devices", 4)

import numpy as np  # noqa: E402
from meshla.compat import jaxmg  # noqa: E402
from meshla.compat import netket as ours  # noqa: E402

assert not {"netket", "lineax", "jaxmg"} & set(sys.modules)
sys.modules["jaxmg"] = jaxmg

import netket as nk  # noqa: E402

warnings.filterwarnings("ignore", "`ExactSampler")
theirs = nk.optimizer.solver
on_cpu = jax.default_backend() == "cpu"
assert jax.sharding.get_abstract_mesh().size == 4 or not on_cpu
grid = (2, 2) if on_cpu else (jax.device_count(), 1)
chain = nk.graph.Chain(5)
spins = nk.hilbert.Spin(0.5, N=5)
ising = nk.operator.IsingJax(spins, chain, h=1.0)
dense = ising.to_dense()
ground = np.linalg.eigvalsh(dense)[0]


def new_state(**options):
    sampler, model = nk.sampler.ExactSampler(spins), nk.models.RBM(**options)
    return nk.vqs.MCState(sampler, model, n_samples=256, seed=0, sampler_seed=1)


def energy_reached(solver, use_ntk):
    state = new_state(alpha=1)  # 35 parameters, which the devices do not divide
    options = {"diag_shift": 0.01, "linear_solver": solver, "use_ntk": use_ntk, "on_the_fly": False}
    driver = nk.driver.VMC_SR(ising, nk.optimizer.Sgd(0.05), variational_state=state, **options)
    driver.run(80, show_progress=False)
    psi = np.asarray(state.to_array())
    return psi @ dense @ psi


smooth = {"rtol": 1e-3, "rtol_smooth": 1e-2}
for use_ntk, reference, solver in [
    (True, theirs.cholesky, ours.cholesky),
    (False, theirs.pinv_smooth(**smooth), ours.pinv_smooth(**smooth)),
]:
    expected, found = energy_reached(reference, use_ntk), energy_reached(solver, use_ntk)
    print(found, expected, ground)
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    np.testing.assert_allclose(found, ground, rtol=2e-3)

# A geometric tensor and a pytree, also through NetKet's own calls of JAXMg.
state = new_state(alpha=2, use_visible_bias=False)
tensor = nk.optimizer.qgt.QGTJacobianPyTree(state, diag_shift=0.01)
for reference, solver in [
    (theirs.pinv_smooth(**smooth), ours.pinv_smooth(**smooth)),
    (theirs.cholesky, theirs.cholesky_distributed(process_grid=grid)),
    (theirs.pinv_smooth(**smooth), theirs.pinv_smooth_distributed(**smooth)),
]:
    (expected, facts), (found, info) = (
        tensor.solve(s, state.parameters) for s in (reference, solver)
    )
    pairs = (found, info or facts), (expected, facts)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-8, atol=1e-12), *pairs)
