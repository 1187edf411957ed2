"""`form=hops` on graphs whose nodes have attributes. Words filter the start, and the nodes after each hop.

The path may end after any hop, and the heads answer for each ending apart. Mixing their sets instead would
let the path that is learned first hide what another could do.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.errors import InputError
from ...core.family import AxisNames
from ..heads import Heads
from ..inputs import GraphBatch
from ..journey import STAY, Endings, Journey, Travel
from ..model import SoftPathModel
from .config import HopsConfig
from .edges import Edges
from .planner import Plan, Planner, followed
from .walk import walk

_SURE = 1e-6  # how near to 1 a chance may be
_OPEN = 6.0  # the weight of the endings in the penalty, or all questions take the depth that is learned first
_STRICT = 2.0  # of a name's match, so that thousands of other nodes do not outweigh the one that is named


class HopsModel(SoftPathModel, config=HopsConfig):
    config: HopsConfig
    guide: Planner

    def _add_guide_and_heads(self, image_dim: int) -> None:
        if not self.schema.labels:
            raise InputError("form=hops is for one's own graphs; the other forms are steps, slots and paper")
        if self.config.length < 2:
            raise InputError("form=hops needs a length of 2 or more")
        if self.perception is not None:
            raise InputError("one's own graphs have no images; leave image_features out")
        self.heads = Heads(self.config, self.schema)
        undirected = self.builder.edge_names[2 * len(self.schema.relations) :]
        self.guide = Planner(self.config, self.schema, self.builder.node_names, undirected)

    @property
    def move_names(self) -> list[str]:
        return [*self.guide.move_names, STAY]

    @property
    def most_hops(self) -> int | None:
        return self.guide.hops if self.config.follows_paths else None

    def guide_labels(self) -> AxisNames:
        return self.guide.weight_labels()

    def _graph(self, batch: GraphBatch, shortcuts: bool) -> Edges:
        return Edges(batch, self.builder, len(self.schema.relations), shortcuts)

    def _travel(self, batch: GraphBatch, edges: Edges) -> Travel:
        plan = self.guide(batch)
        filters, turned_away, undecided = self._filters(batch, plan)
        penalty = (undecided + plan.undecided_ways).mean() - (
            _OPEN if self.config.definite else 1
        ) * plan.log_endings.mean()
        weights = plan.log_endings.exp()
        going_on = 1 - weights[:, : self.guide.hops].cumsum(1)  # the chance of making each hop
        with torch.autocast(filters.device.type, enabled=False):  # probabilities need float32
            # A hop that follows an edge either way, or any edge, counts for more.
            breadth = edges.weights(plan.moves).sum(-1).clamp(min=1).log()
            effort = (going_on * (1 + breadth)).sum(1).mean()
            sureness = None
            if self.config.definite and not self.training:
                plan, sureness = _decided(plan, going_on)
                filters = (filters > 0.5).float()
            arrivals, ends = self._follow(edges, plan, filters)
        endings = Endings(ends, weights, sureness)
        journey = _journey(plan, arrivals, endings, going_on, filters, turned_away)
        return Travel(journey, plan.question, penalty, effort=effort, endings=endings)

    def _filters(self, batch: GraphBatch, plan: Plan) -> tuple[Tensor, Tensor, Tensor]:
        """`[B, length, N]`, how far each word filters at each place, and the words' penalty.

        Nodes that no word can tell apart are judged once, so a large graph costs little more than a small.
        """
        assert batch.labels is not None
        nodes = batch.nodes
        if (alike := batch.labels.alike) is not None:
            nodes = nodes.gather(1, alike.samples[..., None].expand(-1, -1, nodes.shape[2]))
        failing, undecided = self.guide.describe(batch, plan, nodes, _STRICT if self.config.definite else 1)
        filters = torch.log1p(-(1 - _SURE) * failing).sum(2).exp()
        if alike is not None:
            filters = filters.gather(2, alike.classes[:, None].expand(-1, filters.shape[1], -1))
        return filters * batch.mask[:, None], failing.amax(-1), undecided

    def _follow(self, edges: Edges, plan: Plan, filters: Tensor) -> tuple[Tensor, Tensor]:
        """The arrivals `[B, length, N]`, in the likelier order of the hops, and each ending's set."""
        start = filters[:, 0]
        staying = 1 - plan.leaving * start
        on_the_way = staying if self.config.definite else 1.0
        arrivals = ends = torch.stack(walk(edges.hop, start, plan.moves, on_the_way, filters), 1)
        if self.config.definite:
            # The filter of the place where a path ends counts too, or it would need a hop there and back.
            ends = ends * F.pad(filters[:, 1:-1], (0, 0, 1, 1), value=1.0)
        if self.guide.may_go_backwards:
            backwards = torch.stack(walk(edges.hop, start, plan.moves.flip(1), on_the_way, filters), 1)
            arrivals = arrivals.lerp(backwards, plan.log_endings[:, -1:, None].exp())
            ends = torch.cat([ends, backwards[:, -1:]], 1)
        if not self.config.definite and self.guide.hops > 1:  # only the end leaves the start behind
            ends = torch.cat([ends[:, :2], ends[:, 2:] * staying[:, None]], 1)
        return arrivals, ends * filters[:, -1:]


def _decided(plan: Plan, going_on: Tensor) -> tuple[Plan, Tensor]:
    """With moves that are made fully or not at all. Also `[B]`, the chance of those that are needed."""
    is_followed = followed(plan.moves)
    chances = (plan.moves * is_followed).sum(-1).clamp(max=1)
    sureness = (1 - going_on * (1 - chances)).prod(1)
    return Plan(is_followed.float(), (plan.leaving > 0.5).float(), *plan[2:]), sureness


def _journey(
    plan: Plan, arrivals: Tensor, endings: Endings, going_on: Tensor, filters: Tensor, turned_away: Tensor
) -> Journey:
    """For display. A path that has ended stays where it is, and the last step applies the end's filter."""
    going_on = going_on[..., None]
    backwards = endings.weights[:, arrivals.shape[1] :].sum(1)[:, None, None]
    moves, steering = (own.lerp(own.flip(1), backwards) for own in (plan.moves, plan.steering))
    ended = (endings.weights[:, : going_on.shape[1], None] * arrivals[:, :-1]).cumsum(1)
    last = (endings.weights[..., None] * endings.sets).sum(1, keepdim=True)
    path = torch.cat([ended + going_on * arrivals[:, :-1], last], 1)
    moves = torch.cat([going_on * moves, 1 - going_on], -1)
    # A word serves a step if it turns nodes away there, or names the hop that leads there.
    served = (turned_away + F.pad(going_on * steering, (0, 0, 1, 0))).mT
    served = torch.cat([served, 1 - served.sum(-1, keepdim=True)], -1)

    # Last hops that stay or follow any relation describe nothing.
    place = torch.arange(arrivals.shape[1], device=moves.device)
    names_a_relation = moves.argmax(-1) < moves.shape[-1] - 3
    depth = (names_a_relation * place[1:]).amax(1, keepdim=True)
    # The end's filter holds what a question asks of the node, as "full" in "Is the node that A feeds full?".
    described = arrivals * filters.where(((place > 0) & (place < depth))[..., None], 1)
    sizes = (described > 0.5).sum(-1).masked_fill(place > depth, -1)
    return Journey(path[:, None], served[:, :, None], {}, moves[:, None], sizes=sizes)
