import pytest

from seqassets.sources.files.split_names import UnclearSplits, splits_by_name


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("Train.CSV valid.csv.gz TEST.csv", "train valid test"),
        ("training/0.csv training/val.csv testing/train.csv", "train val test"),
        ("train/00.jsonl.zst train/blood_test.jsonl val.jsonl.zst", "train train val"),
        ("en/train.csv de/train.csv de/test.csv", "train train test"),
        ("split=train/0.parquet split=test/0.parquet", "train test"),
        ("fold=train/0.parquet fold=holdout/0.parquet", "train holdout"),
        ("train-v1.1.json dev-v1.1.json", "train dev"),
        ("trainset.csv devset.csv testset_w_refs.csv", "train dev test"),
        ("wiki.train.tokens wiki.valid.tokens", "train valid"),
        ("news.train news.test", "train test"),
        ("train.csv hold_out.csv HeldOut.csv", "train holdout heldout"),
        ("train.tsv devel.tsv tst2013.tsv", "train dev test"),
        ("trn.txt newstest2014.txt", "train test"),
        ("eng.train eng.testa eng.testb", "train dev test"),
        ("KDDTrain+.txt KDDTest+.txt", "train test"),
        (
            "c4-train.00000-of-01024.json c4-validation.00000-of-00008.json",
            "train validation",
        ),
        ("imdb_train_clean.csv imdb_test.csv", "train test"),
        ("train_en.csv test_en.csv test_de.csv", "train test test"),
        ("src1_valid.txt src1_test.txt", "valid test"),
        ("mmlu/dev/law_dev.csv mmlu/val/law_val.csv", "dev val"),
        ("train-00000-of-00001-9f3ac2d1e0b4.pq extra-00000-of-00001.pq", "train extra"),
        ("train_sft-00000-of-00001.pq test_gen-00000-of-00001.pq", "train_sft test_gen"),
    ],
)
def test_names_that_form_splits(names, splits):
    assert list(splits_by_name(names.split()).values()) == splits.split()


@pytest.mark.parametrize(
    "names",
    [
        "contest.csv latest.csv strain.csv interval.csv device.csv",
        "blood_test_results.csv urine_test_results.csv patients.csv",
        "blood_test_results.csv train_timetable.csv",
        "blood/blood_test.csv xray/scans.csv",
        "test_scores.csv grades.csv",
        "night_train.txt test_drive.txt emma.txt kim.txt",
        "train.csv contest.csv more.csv",
        "test/0.csv test/1.csv",
        "en/test.csv de/test.csv",
        "/home/dev/a.csv /home/dev/train/b.csv",
        "env=dev/0.csv env=prod/0.csv",
        "en-00000-of-00001.parquet de-00000-of-00001.parquet",
    ],
)
def test_names_that_belong_together(names):
    assert splits_by_name(names.split()) == {}


@pytest.mark.parametrize(
    "names",
    [
        "train.csv test.csv full.csv",
        "corpus.txt test.txt",
        "reviews.csv reviews_test.csv",
        "train.csv our_test_questions.csv",
        "alpaca_train.json mmlu_test.json",
    ],
)
def test_names_that_leave_it_open(names):
    with pytest.raises(UnclearSplits):
        splits_by_name(names.split())


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("Train.mid Test.mid Waltz.mid", ""),
        ("train/test.mid test/a.mid", "train test"),
        ("train_1.mid test_1.mid", "train test"),
    ],
)
def test_a_word_in_a_title_counts_only_if_every_title_has_one(names, splits):
    assert list(splits_by_name(names.split(), are_titles=True).values()) == splits.split()
