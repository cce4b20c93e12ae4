from tests.project import create_action, read_files, write_files


def test_derive_adds_and_overwrites_fields_and_leaves_the_others_unchanged(project):
    project.write("in.csv", "zip,price,qty\n00420,1.50,2\n")
    derive = create_action("derive", fields={"total": "price * qty", "QTY": "qty + 1", "copy": "zip"})
    project.write_workflow(read_files("in.csv"), derive, write_files("out.csv")).run()
    assert project.read_text("out.csv") == "zip,price,qty,total,copy\n00420,1.50,3,3.0,00420\n"
