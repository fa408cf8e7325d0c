# What editors and type checkers see of the names that __init__.py imports on first use.
from regqa.core.assessment import Assessment as Assessment
from regqa.core.errors import RegqaError as RegqaError
from regqa.execution.shards import Shard as Shard
from regqa.execution.slurm import Slurm as Slurm
from regqa.pipeline.accepting import accept as accept
from regqa.pipeline.all_pairs import PairSettings as PairSettings
from regqa.pipeline.all_pairs import PairsFailed as PairsFailed
from regqa.pipeline.all_pairs import register_all_pairs as register_all_pairs
from regqa.pipeline.assessment import assess as assess
from regqa.pipeline.chain import run as run
from regqa.pipeline.compose import compose_loops as compose_loops
from regqa.pipeline.converting import convert as convert
from regqa.pipeline.errors import estimate_error as estimate_error
from regqa.pipeline.estimate import estimate_dice as estimate_dice
from regqa.pipeline.estimate import select_atlas as select_atlas
from regqa.pipeline.evaluation import evaluate as evaluate
from regqa.pipeline.importing import import_transforms as import_transforms
from regqa.pipeline.organs import crop as crop
from regqa.pipeline.packing import Segmentation as Segmentation
from regqa.pipeline.packing import apply as apply
from regqa.pipeline.packing import pack as pack
from regqa.pipeline.points import warp_points as warp_points
from regqa.pipeline.reporting import report as report
from regqa.pipeline.scoring import score as score
from regqa.pipeline.segmentation import segment as segment
from regqa.pipeline.single import export_transform as export_transform
from regqa.pipeline.single import localize as localize
from regqa.pipeline.single import register as register
from regqa.pipeline.single import register_linear as register_linear
from regqa.pipeline.single import warp as warp
from regqa.pipeline.status import status as status
from regqa.pipeline.survey import check_cohort as check_cohort
from regqa.pipeline.training import train_forest as train_forest
from regqa.registration.result import Registration as Registration
from regqa.study.packs import Pack as Pack

__version__: str
