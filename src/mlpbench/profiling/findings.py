"""From a profile to advice. Each rule gives a finding only if it has measured evidence."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mlpbench.profiling.disassembly import Place
from mlpbench.profiling.loops import ARITHMETIC, CALL, FLOAT64, FUSED, MULTIPLY, VECTOR_STORE, Loop
from mlpbench.profiling.profile import FlagTrial, TimeProfile
from mlpbench.record.rates import operations_per_sample

MOST_FINDINGS = 5
# A finding must be about this share of the time. Code that is near c-tuned is good, and needs a larger one.
WORTHWHILE, WORTHWHILE_IF_GOOD = 0.1, 0.4
GOOD, BEST = 2.0, 1.2  # times c-tuned's time
SKIPS_ZEROS = 1.25  # code that takes this many times as long when no input is zero
# Curing the first kind reshapes the loops, so advice of the other kinds waits until then.
COMES_BEFORE = {
    "not-optimised": ("scalar-loop", "zeros-multiplied", "no-arithmetic"),
    "narrow-vectors": ("sums-in-memory", "no-arithmetic"),
    "sums-in-memory": ("no-arithmetic",),
}
ABOUT_THE_BUILD = ("not-optimised", "compiler-flags")
ALLOCATOR = re.compile(
    r"(m|c|re|aligned_)alloc|free|posix_memalign|operator (new|delete)|.*__r(ust|dl)_\w*alloc"
)


@dataclass(frozen=True)
class Finding:
    kind: str
    place: Place
    share: float  # of the time, measured in the code that the finding is about
    text: str


def findings(profile: TimeProfile) -> list[Finding]:
    behind = profile.behind_tuned or GOOD
    if not profile.lines or behind < BEST:
        return list(_flags(profile))
    least = WORTHWHILE_IF_GOOD if behind < GOOD else WORTHWHILE
    rules = (  # in the order in which to follow their advice
        _not_optimised,
        _strided,
        _flags,
        _wider_type,
        _zeros,
        _calls,
        _scalar,
        _left_over,
        _narrow,
        _stored_sums,
        _moving_only,
        _interpreted,
    )
    found = [each for rule in rules for each in rule(profile) if each.share >= least]
    kinds = {each.kind for each in found}
    premature = {later for kind in kinds for later in COMES_BEFORE.get(kind, ())}
    found = [each for each in found if each.kind not in premature]
    # Findings that each cover over half of the time are about the same code, so they keep the rules' order.
    found = sorted(found, key=lambda each: -min(each.share, 0.5))[:MOST_FINDINGS]
    return [*found, *_hottest_line(profile, found)]


def _chosen(profile: TimeProfile, wanted: Callable[[Loop], object]) -> tuple[list[Loop], float, str]:
    """Some loops, their share of the time, and the start of a sentence about them."""
    loops = [loop for loop in profile.loops if wanted(loop)]
    shares: dict[Place, float] = defaultdict(float)
    for loop in loops:
        shares[loop.place] += loop.share
    return loops, sum(shares.values()), _subject(profile, shares) if loops else ""


def _subject(profile: TimeProfile, shares: dict[Place, float]) -> str:
    """A line is quoted with the share that the table of lines gives it, and with no other."""
    first, *others = places = [*shares][:3]
    text = f"This line takes {profile.lines.get(first, 0):.0%} of the time"
    text += "".join(f", and {place} takes {profile.lines.get(place, 0):.0%}" for place in others)
    is_most = sum(shares[place] - profile.lines.get(place, 0) / 2 for place in places) > 0
    whose = "these lines'" if others else "that"
    return f"{text}. {'Most' if is_most else 'A part'} of {whose} time is spent on"


def _hottest_line(profile: TimeProfile, found: list[Finding]) -> Iterator[Finding]:
    """It gets a word even if no rule has advice for it."""
    place, share = next(iter(profile.lines.items()))
    if any(each.place == place and each.kind not in ABOUT_THE_BUILD for each in found):
        return
    text = f"This line takes {share:.0%} of the time, which is more than any other."
    if loop := next((loop for loop in profile.loops if loop.place == place), None):
        text += f" It works on vectors of {loop.bits} bits." if loop.bits else " It works on single values."
    text += (
        " Follow the advice above, and then look again."
        if found
        else " Nothing that was measured shows a cheaper way."
    )
    yield Finding("hottest-line", place, share, text)


def _gain(trial: FlagTrial) -> str:
    assert trial.gain
    gain = trial.gain
    times = f"{gain.value:.2f}× faster [{gain.low:.2f}, {gain.high:.2f}]"
    return f"With {trial.option} it passes the check, and is {times}."


def _not_optimised(profile: TimeProfile) -> Iterator[Finding]:
    if (trial := profile.trials.get("not-optimised")) and trial.is_faster:
        text = f"All of it is built without full optimisation. {_gain(trial)}"
        yield Finding("not-optimised", next(iter(profile.lines)), 1.0, text)


def _flags(profile: TimeProfile) -> Iterator[Finding]:
    if (trial := profile.trials.get("compiler-flags")) and trial.is_faster and profile.lines:
        text = f"It is built for any processor of this family, and not for this one. {_gain(trial)}"
        yield Finding("compiler-flags", next(iter(profile.lines)), 1.0, text)


def _wider_type(profile: TimeProfile) -> Iterator[Finding]:
    if profile.workload.network.dtype != "float32":
        return
    loops, share, subject = _chosen(
        profile, lambda loop: 2 * loop.count(ARITHMETIC, FLOAT64) > loop.count(ARITHMETIC)
    )
    cost = "The network is float32, of which a vector or a cache line holds twice as many."
    if loops:
        text = (
            f"{subject} arithmetic in float64. {cost} Look for a double variable, or a constant such as 0.5."
        )
        yield Finding("wider-type", loops[0].place, share, text)
    elif profile.float64_lines:
        share = sum(profile.lines.get(place, 0) for place in profile.float64_lines)
        text = (
            f"The first array of float64 appears here, and {share:.0%} of the time goes to lines that have "
            f"such arrays at hand. {cost} One float64 operand widens a whole result."
        )
        yield Finding("wider-type", profile.float64_lines[0], share, text)


def _strided(profile: TimeProfile) -> Iterator[Finding]:
    loops, share, subject = _chosen(profile, lambda loop: loop.stride and loop.bits is not None)
    if loops:
        text = (
            f"{subject} loading single values that lie far apart in an array. "
            "Each value then needs a cache line of its own, and the processor cannot load several at once "
            "with one vector (SIMD) instruction. "
            "Swap the loops, so that the innermost one moves that array's index by 1 at each step."
        )
        yield Finding("strided-access", loops[0].place, share, text)


def _zeros(profile: TimeProfile) -> Iterator[Finding]:
    loops, share, _ = _chosen(profile, lambda loop: loop.count(MULTIPLY))
    slowdown = profile.slowdown_without_zeros
    has_many_zeros = operations_per_sample(profile.workload, 1) > 1.5 * profile.useful_operations
    if loops and has_many_zeros and slowdown is not None and slowdown <= SKIPS_ZEROS:
        text = (
            f"This line multiplies by every input, although {1 - profile.density:.0%} of them are zero. "
            "Your code gains nothing from those zeros: it took about as long on data with no zeros. "
        )
        if sum(loop.share for loop in loops if loop.is_dot_product) > share / 4:
            text += (
                "Its sums walk along the inputs and the weights in step, as with a row of weights for each "
                "neuron. There a test for zero would only slow them. First store the weights with a row for "
                "each input, and then skip the whole row of an input that is zero."
            )
        else:
            text += "Skip an input's whole row of weights when that input is zero."
        yield Finding("zeros-multiplied", loops[0].place, share, text)


def _calls(profile: TimeProfile) -> Iterator[Finding]:
    shares: dict[bool, dict[tuple[Place, str], float]] = {True: defaultdict(float), False: defaultdict(float)}
    for instruction in profile.instructions:
        # A call inside the user's own code takes next to no time itself, so only those into libraries show.
        if instruction.place and (call := CALL.match(instruction.text)):
            shares[bool(ALLOCATOR.match(call[1]))][instruction.place, call[1]] += instruction.share
    for is_allocation, calls in shares.items():
        if not calls:
            continue
        (place, callee), share = max(calls, key=lambda call: calls[call]), sum(calls.values())
        subject = _subject(profile, {place: calls[place, callee]})
        if is_allocation:
            advice = "Allocate every buffer once, when the network is created."
        elif callee.startswith("mem"):
            advice = "Copy and clear less, by working on the values where they lie."
        else:
            advice = "Keep its results, or write a version that the compiler can inline and vectorise."
        text = f"{subject} calls to the library function {callee}. {advice}"
        yield Finding("allocation" if is_allocation else "library-call", place, share, text)


def _is_scalar(loop: Loop) -> bool:
    return loop.bits == 0 and not loop.stride and not loop.count(CALL)


def _is_left_over(loop: Loop, profile: TimeProfile) -> bool:
    """A compiler ends a loop of vectors with single values, for the turns that fill no whole vector."""
    return _is_scalar(loop) and any(other.bits and other.place == loop.place for other in profile.loops)


def _left_over(profile: TimeProfile) -> Iterator[Finding]:
    loops, share, subject = _chosen(profile, lambda loop: _is_left_over(loop, profile))
    if loops:
        text = (
            f"{subject} starting a loop of vectors, and on the single values that are left over after it. "
            "Pad each row to a whole number of vectors, or make the longest loop the innermost."
        )
        yield Finding("left-over", loops[0].place, share, text)


def _scalar(profile: TimeProfile) -> Iterator[Finding]:
    loops, share, subject = _chosen(
        profile, lambda loop: _is_scalar(loop) and not _is_left_over(loop, profile)
    )
    if not loops:
        return
    why = f" The compiler's reason is “{loops[0].reason.rstrip('.')}”." if loops[0].reason else ""
    advice = (
        "A compiler can vectorise a loop only if its iterations are independent. The usual obstacles are "
        "a sum into one variable, a branch, and pointers that might overlap (mark those with restrict)."
    )
    if loops[0].is_dot_product:
        advice = "It walks along its rows already, so do not swap the loops. Keep several partial sums."
    if (trial := profile.trials.get("scalar-loop")) and trial.is_faster:
        advice += f" {_gain(trial)}"
    lanes = profile.widest_bits // (32 if profile.workload.network.dtype == "float32" else 64)
    text = f"{subject} arithmetic on one number at a time, though this processor can do {lanes} at once."
    yield Finding("scalar-loop", loops[0].place, share, f"{text}{why} {advice}")


def _narrow(profile: TimeProfile) -> Iterator[Finding]:
    loops, share, subject = _chosen(
        profile, lambda loop: 0 < (loop.bits or 0) < profile.widest_bits and not loop.stride
    )
    if not loops:
        return
    text = (
        f"{subject} {loops[0].bits}-bit vector instructions, "
        f"although this processor has {profile.widest_bits}-bit ones."
    )
    if not loops[0].count(FUSED):
        text += " The loop also multiplies and adds in two instructions, where one could do both."
    if not (trial := profile.trials.get("narrow-vectors")):
        if loops[0].bits == 128:
            yield Finding("narrow-vectors", loops[0].place, share, f"{text} Use its wider registers.")
    elif trial.is_faster:
        yield Finding("narrow-vectors", loops[0].place, share, f"{text} {_gain(trial)}")


def _stored_sums(profile: TimeProfile) -> Iterator[Finding]:
    loops, share, subject = _chosen(
        profile, lambda loop: loop.bits and 0 < loop.count(MULTIPLY) <= 1.2 * loop.count(VECTOR_STORE)
    )
    if loops:
        text = f"{subject} waiting for memory, because the loop stores its sums after every multiplication. "
        if (profile.slowdown_without_zeros or 0) > SKIPS_ZEROS:
            text += (
                "Keep the sums in registers instead. "
                "To do so, first make a list of the inputs that are not zero. "
                "Then work on one block of the layer's neurons at a time. While you loop over that list, "
            )
        else:
            text += "Work on one block of the layer's neurons at a time. While you loop over the inputs, "
        text += (
            "keep the block's sums in four or more local variables of a vector (SIMD) type, and store "
            "them once after that loop. Each such variable holds several sums in one register. "
            "In C, you declare its type with "
            f"`__attribute__((vector_size({profile.widest_bits // 8})))`. "
            "Do not hold the sums in a plain local array, which can be slower than what you have now."
        )
        yield Finding("sums-in-memory", loops[0].place, share, text)


def _moving_only(profile: TimeProfile) -> Iterator[Finding]:
    loops, share, subject = _chosen(profile, lambda loop: loop.bits is None and not loop.count(CALL))
    if loops and share > 0.25:
        text = (
            f"{subject} loops that test or move values, and compute nothing. "
            "Do that work once and keep its result, or do it a vector at a time."
        )
        yield Finding("no-arithmetic", loops[0].place, share, text)


def _interpreted(profile: TimeProfile) -> Iterator[Finding]:
    if (share := profile.interpreter_share) and share > 0.25:
        text = (
            f"{share:.0%} of the time goes to the interpreter, and only the rest to compiled kernels. "
            "Hand NumPy whole arrays in fewer calls, or compile the loop with Numba."
        )
        yield Finding("interpreted", next(iter(profile.lines)), share, text)
