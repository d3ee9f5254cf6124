"""Whatever validators sign and vehicles try, the contract pays out no more than the pool."""

from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.ledger.deployed import POOL_WEI, Deployed
from wayside.ledger.books import Books
from wayside.ledger.contract import RefusedError

VEHICLES = st.integers(0, 2)


def test_payouts_never_exceed_the_pool(chain, authority):
    paid_claims, excessive_claims = [], []

    class Payouts(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.deployed = Deployed(chain, authority, vehicles=3)
            self.addresses = [vehicle.address for vehicle in self.deployed.vehicles]
            self.start_wei = [chain.balance_wei(address) for address in self.addresses]
            self.paid_wei, self.revoked = [0, 0, 0], set()
            self.deployed.play()

        @rule(vehicles=st.sets(VEHICLES))
        def honest_round(self, vehicles):
            self.deployed.play([self.deployed.vehicles[index] for index in sorted(vehicles)])

        @rule(vehicle=VEHICLES, tenths_of_the_pool=st.integers(0, 12))
        def invent_earnings_and_claim(self, vehicle, tenths_of_the_pool):
            deployed, address = self.deployed, self.addresses[vehicle]
            books, entry = deployed.draft([])
            earned_wei = POOL_WEI * tenths_of_the_pool // 10
            account = books.accounts[address]._replace(earned_wei=earned_wei)
            accounts = {**books.accounts, address: account}
            deployed.books = Books(books.terms, books.round, books.allotted_wei, accounts)
            deployed.commit(entry._replace(root=deployed.books.tree.root))
            self.claim(vehicle)

        @rule(vehicle=VEHICLES)
        def claim(self, vehicle):
            earned_wei = self.deployed.books.accounts[self.addresses[vehicle]].earned_wei
            owed_wei = earned_wei - self.paid_wei[vehicle]
            room_wei = self.deployed.last.allotted - sum(self.paid_wei)
            if vehicle not in self.revoked and 0 < owed_wei <= room_wei:
                self.deployed.claim(self.deployed.vehicles[vehicle])
                self.paid_wei[vehicle] = earned_wei
                paid_claims.append(owed_wei)
            else:
                excessive_claims.append(vehicle not in self.revoked and owed_wei > room_wei)
                self.claim_too_much(vehicle, 0)

        @rule(vehicle=VEHICLES, extra_wei=st.integers(1, POOL_WEI))
        def claim_too_much(self, vehicle, extra_wei):
            due = self.deployed.books.entitlement(self.addresses[vehicle])
            due = due._replace(earned_wei=due.earned_wei + extra_wei)
            with suppress(RefusedError):  # if it were paid, the invariant would fail
                self.deployed.claim(self.deployed.vehicles[vehicle], due)

        @rule()
        def revoke(self):
            self.deployed.task.revoke(authority, self.addresses[0])
            self.revoked.add(0)

        @invariant()
        def money_is_accounted_for(self):
            now_wei = [chain.balance_wei(address) for address in self.addresses]
            received_wei = [now - start for now, start in zip(now_wei, self.start_wei, strict=True)]
            assert received_wei == self.paid_wei
            assert sum(received_wei) <= self.deployed.last.allotted <= POOL_WEI
            assert chain.balance_wei(self.deployed.task.address) == POOL_WEI - sum(received_wei)

    run_state_machine_as_test(Payouts, settings=settings(max_examples=10, stateful_step_count=20))
    assert len(paid_claims) >= 5
    assert sum(excessive_claims) >= 3
