"""Each operator as its paper writes it, in loops, and sharing no code with the library."""

import itertools

import torch
import torch.nn.functional as F


def _members(row):
    return [int(i) for i in row if i >= 0]


def subset_pool(x, subsets, reduce="mean"):
    reduction = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax}[reduce]
    out = x.new_zeros(len(x), *subsets.shape[1:3], *x.shape[2:]) + x[:0].sum()
    for b, s, t in itertools.product(*map(range, out.shape[:3])):
        if members := _members(subsets[b % len(subsets), s, t]):
            out[b, s, t] = reduction(x[b, members], 0)
    return out


def subset_gather(x, subsets):
    return subset_pool(x, subsets[..., None], "sum")


def conditional_relation(
    x, cond, subsets, weight, bias, gate_weight=None, gate_bias=None, *, form="additive"
):
    lead, (S, e) = x.shape[:-3], bias.shape
    cond, subsets = cond.expand(*lead, -1, -1), subsets.expand(*lead, -1, -1, -1)
    out = x.new_zeros(*lead, S, x.shape[-2], e) + x.flatten()[:0].sum()
    for *at, s in itertools.product(*map(range, (*lead, S))):
        drawn = [members for row in subsets[(*at, s)] if (members := _members(row))]
        for members in drawn:
            g = x[tuple(at)][members].mean(0)
            conds = [c.expand_as(g) for c in cond[tuple(at)]]
            joined = torch.cat([g, *(g * c for c in conds if form == "multiplicative"), *conds], -1)
            h = F.elu(joined @ weight[s].T + bias[s])
            if gate_weight is not None:
                h = h * (joined @ gate_weight[s].T + gate_bias[s]).sigmoid()
            out[(*at, s)] += h / len(drawn)
    return out


def philox(seed, counter):
    """Philox-4x32-10 on Python integers."""
    key, (a, b, c, d), low = [seed & 0xFFFFFFFF, seed >> 32], counter, 0xFFFFFFFF
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = high1 ^ b ^ key[0], low1, high0 ^ d ^ key[1], low0
        key = [key[0] + 0x9E3779B9 & low, key[1] + 0xBB67AE85 & low]
    return a, b, c, d


def dropout_mask(seed, layer, shape, p):
    """What fused dropout keeps: 16 random bits an element, eight elements a counter."""
    B, N, d = shape
    bits = [
        word >> shift & 0xFFFF
        for node in range(B * N)
        for block in range((d + 7) // 8)
        for word in philox(seed, (block, layer, node, 0))
        for shift in (0, 16)
    ]
    return torch.tensor(bits).view(B, N, (d + 7) // 8 * 8)[..., :d] >= round(p * 65536)


def _real(mask, b, length):
    return torch.arange(length) if mask is None else mask[b].nonzero()[:, 0]


def lowrank_gcn(x, factor, w1, b1, w2, *, layers, dropout_p=0.0, mask=None, seed=None):
    kept = [dropout_mask(int(seed), i, x.shape, dropout_p) for i in range(layers) if dropout_p]
    out = torch.zeros_like(x) + x[:0].sum()
    for b in range(len(x)):
        real = _real(mask, b, x.shape[1])
        nodes, adjacency = x[b, real], factor[b, real] @ factor[b, real].T
        for i in range(layers):
            first, bias, second = (w1, b1, w2) if w1.dim() == 2 else (w1[i], b1[i], w2[i])
            hidden = F.elu(adjacency @ nodes @ first.T + bias)
            if dropout_p:
                hidden = hidden * kept[i][b, real] / ((1 - dropout_p) or 1)
            nodes = F.elu(nodes + hidden @ second.T)
        out[b, real] = nodes
    return out


def _softmax(scores):
    """Over one row's scores, where `-inf` is no score at all."""
    present = scores != -torch.inf
    return torch.zeros_like(scores).masked_scatter(present, scores[present].softmax(0))


def additive_attention(
    query, key, weight, value, *, gate=None, mask=None, activation="tanh", negative_slope=0.2,
    dropout_p=0.0, seed=None, return_weights=False, edges=None, edge_weight=None,
):  # fmt: skip
    has_heads = query.dim() == 4
    if not has_heads:
        query, key, weight, value = query[:, None], key[:, None], weight[None], value[:, None]
    (B, H, N, _), (S, d) = query.shape, value.shape[2:]
    activate = {"tanh": torch.tanh, "relu": F.relu, "leaky_relu": lambda x: F.leaky_relu(x, negative_slope)}
    if dropout_p:
        kept = dropout_mask(int(seed), 0, (B * H, N, S), dropout_p).view(B, H, N, S)
    if mask is not None and mask.dim() == 2:
        mask = mask[:, None].expand(B, N, S)
    out = query.new_zeros(B, H, N, d) + query[:0].sum()
    weights = query.new_zeros(B, H, N, S) + query[:0].sum()
    for b, head, i in itertools.product(range(B), range(H), range(N)):
        real = _real(mask, (b, i), S)
        hidden = query[b, head, i] + key[b, head, real]
        if edges is not None:
            hidden = hidden + edges[b, i, real] @ (edge_weight[head] if has_heads else edge_weight).T
        share = _softmax(activate[activation](hidden) @ weight[head])
        if gate is not None:
            share = share * gate[b, real]
        if dropout_p:
            share = share * kept[b, head, i, real] / ((1 - dropout_p) or 1)
        out[b, head, i] = share @ value[b, head, real]
        weights[b, head, i, real] = share
    if not has_heads:
        out, weights = out[:, 0], weights[:, 0]
    return (out, weights) if return_weights else out


def _noisy_or(sent):
    """`1 - prod(1 - sent)` as the chance that each edge is the first to fire, which loses no small mass."""
    none_before = torch.cat([sent.new_ones(1), 1 - sent]).cumprod(0)[:-1]
    return (sent * none_before).sum()


def propagate_sparse(start, edge_index, logits, *, norm="softmax"):
    path, (source, target), nodes = [start], edge_index, range(len(start))
    for t, scores in enumerate(logits):
        kind = norm if isinstance(norm, str) else norm[t]
        p = scores.sigmoid().clone()
        for i in nodes if kind == "softmax" else ():
            p[source == i] = _softmax(scores[source == i])
        sent, arrived = path[-1][source] * p, torch.zeros_like(start)
        for j in nodes:
            mine = sent[target == j]
            arrived[j] = _noisy_or(mine) if kind == "noisy_or" else mine.sum()
        path.append(arrived)
    return torch.stack(path)


def propagate_relations(x, relation, graph, *, edge_weight=None, message="multiply", reduce="sum"):
    reduction = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax, "min": torch.amin}[reduce]
    source, target = graph.edge_index
    out = torch.zeros_like(x) + x[:0].sum()
    for node in target.unique():
        mine = target == node
        states, relations = x[:, source[mine]], relation[:, graph.edge_type[mine]]
        sent = states * relations if message == "multiply" else states + relations
        if edge_weight is not None:
            sent = (sent.movedim(1, -1) * edge_weight[mine]).movedim(-1, 1)
        out[:, node] = reduction(sent, 1)
    return out


def pair_scores(a, b, weight, *, activation="tanh", edges=None, edge_weight=None, negative_slope=0.2):
    hidden = a[:, :, None] + b[:, None] + (0 if edges is None else edges @ edge_weight.T)
    slope = {"tanh": None, "relu": 0.0, "leaky_relu": negative_slope}[activation]
    return ((hidden.tanh() if slope is None else F.leaky_relu(hidden, slope)) * weight).sum(-1)


def graph_attention(
    source, target, weight, edge_index,
    *, bias=None, edges=None, edge_weight=None, self_loops=False, negative_slope=0.2, dropout_p=0.0,
    seed=None, return_weights=False,
):  # fmt: skip
    given = edge_index.T.tolist()
    added = [[i, i] for i in range(min(len(source), len(target)))] if self_loops else []
    incoming = {}
    for e, (j, i) in enumerate(given + added):
        if not (self_loops and i == j and e < len(given)):
            incoming.setdefault(i, []).append((e, j))
    out = torch.zeros_like(target) + target[:0].sum()
    weights = out.new_zeros(len(given + added), len(weight)) + target[:0].sum()
    kept = dropout_mask(int(seed), 0, (1, *weights.shape), dropout_p)[0] if dropout_p else None
    for i, pairs in incoming.items():
        e, j = torch.tensor(pairs).T
        hidden = source[j] + target[i]
        if edges is not None:
            hidden = hidden + torch.einsum("ef,hcf->ehc", edges[e], edge_weight)
        share = (F.leaky_relu(hidden, negative_slope) * weight).sum(-1).softmax(0)
        if dropout_p:
            share = share * kept[e] * (1 / (1 - dropout_p) if dropout_p < 1 else 0)
        weights[e] = share
        out[i] = (share[..., None] * source[j]).sum(0)
    out = out if bias is None else out + bias
    return (out, weights) if return_weights else out


def _walk(start, logits_of, steps, mask, edge_mask, norm):
    B, N = start.shape
    out = start.new_zeros(B, steps + 1, N) + start[:0].sum()
    for b in range(B):
        real = torch.ones(N, dtype=torch.bool) if mask is None else mask[b]
        allowed = real[:, None] & real & (True if edge_mask is None else edge_mask[b])
        ends = allowed.nonzero().T
        out[b] = propagate_sparse(start[b].masked_fill(~real, 0), ends, logits_of(b, *ends), norm=norm)
    return out


def propagate(start, logits, *, mask=None, edge_mask=None, norm="softmax"):
    return _walk(start, lambda b, i, j: logits[b][:, i, j], logits.shape[1], mask, edge_mask, norm)


def soft_path(
    start, source, target, weight, bias,
    *, edges=None, edge_weight=None, mask=None, edge_mask=None, norm="softmax", activation="tanh",
):  # fmt: skip
    def logits_of(b, i, j):
        hidden = source[b][:, i] + target[b][:, j]
        if edges is not None:
            hidden = hidden + edges[b, i, j] @ edge_weight.mT
        return (getattr(torch, activation)(hidden) * weight[:, None]).sum(-1) + bias[:, None]

    return _walk(start, logits_of, source.shape[1], mask, edge_mask, norm)
