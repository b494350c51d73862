"""The method's tuned constants. `benchmarks/ablation.py` measures what each is worth."""

# ---- Counts

SHARED_DEPTH = 0.25
"""The correlation with which a linked view must predict technical depth for it to be removed.
Below this it cannot make a DLV, and removing it would only take some biology with it."""

# ---- The closed form

PENALTIES = (0.001, 0.003, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.5, 1, 2, 4, 10, 30)
"""Ridge penalties to choose from, relative to a row's mean squared length, so free of units."""
FIRST_PENALTY = 0.5
"""Holds until the neighbours' scores are good enough to choose by."""
MOST_SOLVED_EXACTLY = 2000
"""Training samples. The exact solution costs their cube, and sums over a sketch do not."""
SHARE_OF_OWN_FIT = 0.15
"""Pure leave-one-out scores oppose their target wherever there is no signal, and in a small
cohort such a direction can outgrow a weak factor. This much of the plain fit offsets that."""
SAMPLES_FOR_LOW_PENALTY = 50
"""With about this few, only a gain of a standard error justifies a lower penalty."""
SAMPLES_FOR_FEATURE_WEIGHTS = 250
"""With fewer, a feature's correlation is mostly chance, so the weights fade towards equal."""

# ---- The sketch of each view

WIDEST_KEPT_WHOLE = 512
"""Features. Up to here every component is kept, as the weak ones still tell samples apart."""
WIDEST_IN_FULL_PRECISION = 50_000
"""Features. A wider view's weights and normal scores are rounded to 16 bits, which halves its saved
model. Over so many features the errors cancel."""
COMPONENTS = 96
"""Principal components of a wider view."""
TARGETS = 24
"""The linked views' leading components, which a wide view's supervised directions follow. These
find what its own components miss, as in ATAC or mutations."""
POWER_PASSES = 2
"""Passes of subspace iteration for the components."""
FOLDS = 5
"""For cross-fitting the supervised directions, and for choosing penalties from sums."""

# ---- The network

WIDTH = 256
"""Units in each of the two hidden layers."""
RATE_FACTOR = 10
"""The network is small and its inputs are standardised, so it takes this multiple of the rate."""
NOISE_PER_ROOT_RATIO, NOISE_RANGE = 5.0, (0.8, 1.3)
"""Input noise, in SDs of a component that holds only noise, is the first times
sqrt(inputs / samples), within the range. It stops the network from telling training samples apart
by such components. Below the range, even a large cohort's factors come out twisted together."""
SAMPLES_FOR_UNIT_DECAY, MOST_DECAY = 3000, 2.0
"""Weight decay is the first over the samples, up to the second, so it fades as data grow."""
STORED_WEIGHT_SIZE = 3.0
"""A wide layer that starts from a fit stores its weights at this size, so that Adam's steps of
about the learning rate move them gently."""
SAMPLES_FOR_A_COMPONENT, FEWEST_COMPONENTS_SEEN = 10, 32
"""The hidden layers read one component for so many samples. With more they memorise."""
KERNEL = (0.35, 1.5)
"""The contrastive kernel is exp(-distance^2 / 2). The first number weights plain Euclidean
distance, which puts even the last DLV to use. The second weights Mahalanobis distance by the gaps
between true matches. Without it, copies of a strong factor pay better than a weak factor does."""
DLVS_AT_FULL_WEIGHT = 10
"""With more DLVs the Euclidean weight falls as their root, since distances spread."""
RIVALS = 256
"""The samples among which each one seeks its match in training. The cost goes as the square."""
BATCH_SIZE, LARGE_BATCH_SIZE, SAMPLES_FOR_LARGE_BATCH = 256, 512, 100_000
"""A larger batch gains nothing but fewer exchanges between workers."""
STEPS_FROM_CLOSED_FORM, STEPS_FROM_RANDOM = 1500, 4000
"""The default length of training."""
EPOCH_RANGE = (6, 200)
"""Its bounds: enough epochs for the rate to fall, and too few to learn a cohort by heart."""

# ---- Refining the closed form of a small cohort

SMALL_COHORT = (500, 1000)
"""Training samples: under the first, or under the second and fewer than a view's features. There a
network cannot match the closed form, but a little of one still makes its DLVs less noisy."""
REFINING_SHARE, REFINING_KERNEL = 0.07, (0.1, 0.1)
"""More of the network loses bits, and a sharper kernel loses correlation. These raise both."""
REFINING_EPOCHS, REFINING_BATCH_SIZE = 20, 128
REFINING_COMPONENTS, REFINING_WIDTH = 64, 64
"""The network is small and its training short, since it is most of a small cohort's time."""
REFINING_RATE_FACTOR = 20
"""As `RATE_FACTOR`, for so few steps."""
START_NOISE = 1.5
"""On each linear DLV in training, by how far it could have been fitted by chance. Without it the
start would look perfect on training samples, and leave the network nothing to learn."""

# ---- Selection

BLENDS = (0.5, 0.75, 1.0)
"""The network's shares to try. Its errors and its start's differ, so a mix often beats both."""
STANDARD_ERRORS_TO_WIN, BITS_TO_WIN = 2.0, 0.03
"""The network replaces its start only if it gains the sum of these in validation. One that merely
ties has spent its spare DLVs on copies."""

# ---- Copies of a factor

NEW_SHARE_TO_LEAD = 0.25
"""Of a DLV's correlation, for it to be put before the copies. The report asks a little more."""
SAMPLES_FOR_ORDER, LANDMARKS = 3000, 100
"""For the regression that puts new DLVs first. It runs at every check, so it is kept small."""
