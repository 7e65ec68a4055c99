from modelfiles import modelfile
from releases import byte_level
from running import check


def test_ollamas_files_come_with_the_release(tmp_path, hub):
    files = {"Modelfile": modelfile("<|im_start|>{{ .Prompt }}").encode(), "params": {"stop": ["\n"]}}
    hub.push(byte_level().files | files)
    run = check(tmp_path, "o/m", "--backend", "files", "-k", "chat.modelfile", **hub.variables)
    assert [finding["place"]["file"] for finding in run.findings()] == ["Modelfile", "params"]
