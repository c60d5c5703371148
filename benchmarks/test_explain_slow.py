"""`explain` names the module in at least 9 of 10 planted slowdowns, in files that plain torch and OpenVINO made."""

import shutil

import slowed


def test_explain_names_the_slowed_module(project, row):
    shutil.copy(slowed.__file__, project.folder)
    named = 0
    for number, (module, forward, save) in enumerate(slowed.PLANTED):
        saved = project.python("slowed.py", str(number))
        assert saved.returncode == 0, saved.stderr
        flags = ("--model=slowed.py:vit", "--size=160", "--dynamic=none", "--device=cpu", "--json=out.json")
        result = project("explain", saved.stdout.split()[-1], *flags).result
        named += (is_named := f"The most time is lost in {module}," in result["summary"])
        causes = [(cause["cause"], cause["speedup"]) for cause in result["causes"]]
        print(f"\n{save.__name__}, {forward.__name__} in {module}: {is_named}. {result['summary']} {causes}")
    row("planted slowdowns whose module is named", "9 of 10", f"{named} of {len(slowed.PLANTED)}")
    assert named >= 9
