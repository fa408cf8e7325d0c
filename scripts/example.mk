# A study with make, in shards that run at once, and one job for each scan that arrives later:
#
#   make -f example.mk -j 4 COHORT=cohort.csv OUT=out SHARDS=4 NEW=new
#
# Each NEW/<id>.nii.gz gets OUT/new/<id>.nii.gz and OUT/new/<id>.csv. As ever with make, paths may hold no spaces.
COHORT ?= cohort.csv
OUT ?= out
SHARDS ?= 4
NEW ?= new

# The cohort's files: those in its folders, or its table and every cell of that which names a file.
ifeq ($(wildcard $(COHORT)/.),)
CELLS := $(shell tr ',;\r' '   ' < $(COHORT))
INPUTS := $(COHORT) $(wildcard $(filter /%,$(CELLS)) $(addprefix $(dir $(COHORT)),$(CELLS)))
else
INPUTS := $(wildcard $(addprefix $(COHORT)/,images* labels* images*/* labels*/* dataset.json))
endif

INDICES := $(shell seq 0 $$(($(SHARDS) - 1)))
PAIRS := $(INDICES:%=$(OUT)/.pairs-%-of-$(SHARDS))
LOOPS := $(INDICES:%=$(OUT)/.loops-%-of-$(SHARDS))
VOLUMES := $(OUT)/segmentations/volumes.csv
APPLIED := $(patsubst $(NEW)/%,$(OUT)/new/%,$(wildcard $(NEW)/*.nii.gz))

.PHONY: all report errors segmentations selection dice loops
all: report $(APPLIED)
report: $(OUT)/report.html
errors: $(OUT)/errors.csv
segmentations: $(VOLUMES)
selection: $(OUT)/selection.csv
dice: $(OUT)/dice.csv
loops: $(OUT)/loops.npz

# regqa redoes only what is stale, and leaves alone a file that is not. So make must be told that it is up to date.
$(PAIRS): $(OUT)/.pairs-%-of-$(SHARDS): $(INPUTS)
	regqa register-all-pairs $(COHORT) -o $(OUT)/pairs --shard $*/$(SHARDS) --jobs 1
	touch $@

$(OUT)/errors.csv: $(PAIRS)
	regqa estimate-error $(COHORT) $(OUT)/pairs -o $@

$(LOOPS): $(OUT)/.loops-%-of-$(SHARDS): $(PAIRS)
	regqa compose-loops $(COHORT) $(OUT)/pairs -o $(OUT)/loops.npz --shard $*/$(SHARDS) --jobs 1
	touch $@

$(OUT)/loops.npz: $(LOOPS)
	regqa compose-loops $(COHORT) $(OUT)/pairs -o $@
	touch $@

$(OUT)/dice.csv: $(OUT)/loops.npz
	regqa estimate-dice $< -o $@

$(OUT)/selection.csv: $(OUT)/dice.csv
	regqa select-atlas $< -o $@

$(VOLUMES): $(OUT)/dice.csv
	regqa segment $(COHORT) $(OUT)/pairs $< -o $(@D)
	touch $@

$(OUT)/report.html: $(OUT)/errors.csv $(OUT)/selection.csv $(VOLUMES)
	regqa report $(COHORT) $(OUT)

$(OUT)/atlases.npz: $(PAIRS)
	regqa pack $(COHORT) $(OUT)/pairs -o $@

$(OUT)/new/%.nii.gz $(OUT)/new/%.csv: $(NEW)/%.nii.gz $(OUT)/atlases.npz
	regqa apply $(OUT)/atlases.npz $< -o $(OUT)/new/$*.nii.gz --table $(OUT)/new/$*.csv --jobs 1
