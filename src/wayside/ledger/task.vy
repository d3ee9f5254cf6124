# pragma version 0.4.3
# pragma evm-version cancun
# pragma optimize codesize
"""
@title Wayside federated task
@license MIT
@notice Records a federated run, one entry a round, and pays its vehicles from a pool.
@dev Only the hash of the newest entry is stored. The entries are in the event log, and a caller
     passes the newest one back in, so that a round costs a single storage write.
"""

struct Entry:
    round: uint256
    previous: bytes32  # the hash of the entry before
    codec: uint256  # with `model`, the model's CID
    model: bytes32
    record: bytes32  # SHA-256 of the round's record; in round 0, of the terms and acceptance rule
    root: bytes32  # the Merkle root of each vehicle's newest contribution and total earnings
    epsilon: uint256  # spent so far, in millionths
    allotted: uint256  # of the pool so far, in wei
    leader: uint256
    closing: bool

flag Refusal:
    VALIDATORS_MUST_ASCEND
    NOT_THE_HEAD
    NOT_THE_NEXT_ROUND
    EPSILON_OUT_OF_RANGE
    REWARDS_OUT_OF_RANGE
    WRONG_SIGNERS
    TOO_FEW_SIGNERS
    NOT_ENROLLED
    REVOKED
    WRONG_AMOUNT_OR_PROOF
    ALREADY_CLAIMED
    MORE_THAN_ALLOTTED
    TOO_EARLY
    NOT_THE_TRUSTED_PARTY

event Committed:
    entry: Entry
    signers: uint256  # a bit for each seat

event Enrolled:
    roster: bytes32

event Revoked:
    vehicle: address

event Paid:
    payee: address
    amount: uint256

MAX_SEATS: constant(uint256) = 64
MAX_DEPTH: constant(uint256) = 24
DOMAIN_TYPE: constant(bytes32) = keccak256(
    "EIP712Domain(string name,uint256 chainId,address verifyingContract)"
)
ENTRY_TYPE: constant(bytes32) = keccak256(
    "Entry(uint256 round,bytes32 previous,uint256 codec,bytes32 model,bytes32 record,bytes32 root,uint256 epsilon,uint256 allotted,uint256 leader,bool closing)"
)
CLAIM_TYPE: constant(bytes32) = keccak256("Claim(address recipient,uint256 earned)")

AUTHORITY: immutable(address)
COMMITTEE: immutable(bytes32)
POOL: immutable(uint256)
EPSILON_LIMIT: immutable(uint256)
DEADLINE: immutable(uint256)

head: public(bytes32)
rosters: HashMap[bytes32, bool]
revoked: HashMap[address, bool]
paid: HashMap[address, uint256]
total_paid: uint256


@deploy
@payable
def __init__(
    validators: DynArray[address, MAX_SEATS], first: Entry, epsilon_limit: uint256, claim_s: uint256
):
    below: uint256 = 0
    for validator: address in validators:
        self._require(convert(validator, uint256) > below, Refusal.VALIDATORS_MUST_ASCEND)
        below = convert(validator, uint256)
    AUTHORITY = msg.sender
    COMMITTEE = keccak256(abi_encode(validators))
    POOL = msg.value
    EPSILON_LIMIT = epsilon_limit
    DEADLINE = block.timestamp + claim_s
    self.head = self._hash(first)
    log Committed(entry=first, signers=0)


@external
def enrol(roster: bytes32):
    """
    @notice Enrol any number of vehicles, by the Merkle root of their addresses.
    """
    self._check_authority()
    self.rosters[roster] = True
    log Enrolled(roster=roster)


@external
def revoke(vehicle: address):
    self._check_authority()
    self.revoked[vehicle] = True
    log Revoked(vehicle=vehicle)


@external
def commit(last: Entry, entry: Entry, seats: DynArray[uint256[2], MAX_SEATS]):
    """
    @notice Append an entry that more than two thirds of the validators signed. Anyone may send it.
    @param seats For each validator in order, its signature, or else its address and a zero.
           A signer that is repeated, a stranger or in another's seat changes the list's hash.
    """
    self._require(
        self._hash(last) == self.head and entry.previous == self.head, Refusal.NOT_THE_HEAD
    )
    self._require(
        entry.round == unsafe_add(last.round, 1) and not last.closing, Refusal.NOT_THE_NEXT_ROUND
    )
    self._require(
        last.epsilon <= entry.epsilon and entry.epsilon <= EPSILON_LIMIT, Refusal.EPSILON_OUT_OF_RANGE
    )
    self._require(
        last.allotted <= entry.allotted and entry.allotted <= POOL, Refusal.REWARDS_OUT_OF_RANGE
    )

    digest: bytes32 = self._hash(entry)
    validators: DynArray[address, MAX_SEATS] = []
    signers: uint256 = 0
    count: uint256 = 0
    for seat: uint256[2] in seats:
        if seat[1] == 0:
            validators.append(convert(seat[0], address))
        else:
            signers |= 1 << len(validators)
            count = unsafe_add(count, 1)
            validators.append(self._signer(digest, seat))
    self._require(keccak256(abi_encode(validators)) == COMMITTEE, Refusal.WRONG_SIGNERS)
    self._require(unsafe_mul(count, 3) > unsafe_mul(len(seats), 2), Refusal.TOO_FEW_SIGNERS)

    self.head = digest
    log Committed(entry=entry, signers=signers)


@external
def claim(
    last: Entry,
    recipient: address,
    earned: uint256,
    detail: bytes32,
    signature: uint256[2],
    proof: DynArray[bytes32, MAX_DEPTH],
    roster_proof: DynArray[bytes32, MAX_DEPTH],
):
    """
    @notice Pay what the signing vehicle has earned and not yet been paid. Anyone may send it.
    """
    self._require(self._hash(last) == self.head, Refusal.NOT_THE_HEAD)
    digest: bytes32 = self._typed(keccak256(abi_encode(CLAIM_TYPE, recipient, earned)))
    vehicle: address = self._signer(digest, signature)
    self._require(
        self.rosters[self._root(sha256(abi_encode(vehicle)), roster_proof)], Refusal.NOT_ENROLLED
    )
    self._require(not self.revoked[vehicle], Refusal.REVOKED)
    leaf: bytes32 = sha256(abi_encode(vehicle, earned, detail))
    self._require(self._root(leaf, proof) == last.root, Refusal.WRONG_AMOUNT_OR_PROOF)
    self._require(earned > self.paid[vehicle], Refusal.ALREADY_CLAIMED)

    amount: uint256 = unsafe_sub(earned, self.paid[vehicle])
    self.paid[vehicle] = earned
    self.total_paid += amount
    self._require(self.total_paid <= last.allotted, Refusal.MORE_THAN_ALLOTTED)
    log Paid(payee=vehicle, amount=amount)
    raw_call(recipient, b"", value=amount)


@external
def reclaim():
    """
    @notice Return what is left to the trusted party, once the time to claim is over.
    """
    self._check_authority()
    self._require(block.timestamp > DEADLINE, Refusal.TOO_EARLY)
    log Paid(payee=msg.sender, amount=self.balance)
    raw_call(msg.sender, b"", value=self.balance)


@pure
@internal
def _require(holds: bool, refusal: Refusal):
    # With a text for each refusal, deploying would cost 300,000 gas more.
    if not holds:
        raw_revert(abi_encode(refusal, method_id=method_id("Refused(uint256)")))


@view
@internal
def _check_authority():
    self._require(msg.sender == AUTHORITY, Refusal.NOT_THE_TRUSTED_PARTY)


@view
@internal
def _hash(entry: Entry) -> bytes32:
    return self._typed(keccak256(abi_encode(ENTRY_TYPE, entry)))


@view
@internal
def _typed(message: bytes32) -> bytes32:
    # EIP-712: what is signed holds for this chain and this contract alone.
    domain: bytes32 = keccak256(abi_encode(DOMAIN_TYPE, keccak256("Wayside"), chain.id, self))
    return keccak256(concat(b"\x19\x01", domain, message))


@pure
@internal
def _signer(digest: bytes32, signature: uint256[2]) -> address:
    # EIP-2098: the top bit of s carries the parity. A bad signature gives the zero address,
    # which is no validator and is never enrolled.
    parity: uint256 = signature[1] >> 255
    return ecrecover(digest, unsafe_add(parity, 27), signature[0], signature[1] << 1 >> 1)


@view
@internal
def _root(leaf: bytes32, proof: DynArray[bytes32, MAX_DEPTH]) -> bytes32:
    node: uint256 = convert(leaf, uint256)
    for step: bytes32 in proof:
        other: uint256 = convert(step, uint256)
        node = convert(sha256(abi_encode(min(node, other), max(node, other))), uint256)
    return convert(node, bytes32)
