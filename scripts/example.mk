# A cohort with make, in shards that run at once:
#
#   make -f example.mk -j 4 COHORT=cohort.csv OUT=out SHARDS=4
#
# Every step is always called. regqa tells what is stale from the files' contents, which make cannot, and a step with
# nothing to do ends in a moment.
COHORT ?= cohort.csv
OUT ?= out
SHARDS ?= 4

INDICES := $(shell seq 0 $$(($(SHARDS) - 1)))
PAIRS := $(INDICES:%=pairs-%)
LOOPS := $(INDICES:%=loops-%)
.PHONY: report errors segmentations selection dice loops $(LOOPS) $(PAIRS)

report: errors segmentations selection
	regqa report "$(COHORT)" "$(OUT)"

errors: $(PAIRS)
	regqa estimate-error "$(COHORT)" "$(OUT)/pairs" -o "$(OUT)/errors.csv"

segmentations: dice
	regqa segment "$(COHORT)" "$(OUT)/pairs" "$(OUT)/dice.csv" -o "$(OUT)/segmentations"

selection: dice
	regqa select-atlas "$(OUT)/dice.csv" -o "$(OUT)/selection.csv"

dice: loops
	regqa estimate-dice "$(OUT)/loops.npz" -o "$(OUT)/dice.csv"

loops: $(LOOPS)
	regqa compose-loops "$(COHORT)" "$(OUT)/pairs" -o "$(OUT)/loops.npz"

$(LOOPS): loops-%: $(PAIRS)
	regqa compose-loops "$(COHORT)" "$(OUT)/pairs" -o "$(OUT)/loops.npz" --shard $*/$(SHARDS) --jobs 1

$(PAIRS): pairs-%:
	regqa register-all-pairs "$(COHORT)" -o "$(OUT)/pairs" --shard $*/$(SHARDS) --jobs 1
