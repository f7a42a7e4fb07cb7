from .dictionary import learn_dictionary as learn_dictionary
from .ica import ICA as ICA
from .kurtosis import excess_kurtosis as excess_kurtosis
from .patches import sample_patches as sample_patches
from .pca import PCA as PCA
from .pca import Whitening as Whitening
from .priors import Prior as Prior
from .priors import fit_prior as fit_prior
